<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="Certification nightly" tests="15" failures="6" errors="0" time="120.000">
  <testsuite name="verdict [simulated]" tests="1" failures="1" errors="0" skipped="0" time="0.000" timestamp="2026-03-02T09:00:00">
    <properties>
      <property name="devices" value="simulated" />
    </properties>
    <testcase classname="verdict [simulated]" name="result">
      <failure type="FAILED" message="12 nodes: 9 passed, 3 failed; SIMULATED hardware">12 nodes: 9 passed, 3 failed; SIMULATED hardware
2 nodes: gpu-[00003,00010]: mlx5_2 ran at 22.9 GB/s (peers 46.0) in 3 of 3 trials with healthy partners. Last trial: busBandwidthGBps was 92.6, which misses "value &gt;= 150".
  busBandwidthGBps was 92.6, which misses "value &gt;= 150"
  Likely cause: A degraded cable, transceiver or PCIe link.
  Check the cable and transceiver.
  kubectl cordon gpu-00003 gpu-00010
  kubectl drain --ignore-daemonsets gpu-00003 gpu-00010
  seatrial certification run --threshold 'busBandwidthGBps=value &gt;= 150' --nodes 'gpu-[00003,00010]'
gpu-00006 GPU 0000:28:00.0: Xid 48: double-bit ECC error. Reset the GPU.
  Likely cause: The GPU itself, or its links.
  Repair what the finding names, and then clear the node.
  kubectl cordon gpu-00006
  kubectl drain --ignore-daemonsets gpu-00006
  seatrial nodes clear gpu-00006
  seatrial certification run --nodes gpu-00006
gpu-00006: Xid48 on GPU 0000:28:00.0: Xid 48: double-bit ECC error. Reset the GPU.</failure>
    </testcase>
  </testsuite>
  <testsuite name="communication/nccl-all-reduce [simulated]" tests="14" failures="5" errors="0" skipped="0" time="120.000" timestamp="2026-03-02T09:00:00">
    <properties>
      <property name="devices" value="simulated" />
    </properties>
    <testcase classname="communication/nccl-all-reduce [simulated]" name="group: round-4-trial-0">
      <failure type="FailedGroup" message="busBandwidthGBps was 92.6, which misses &quot;value &gt;= 150&quot;">busBandwidthGBps was 92.6, which misses "value &gt;= 150"
Nodes: gpu-00002, gpu-00003
busBandwidthGBps was 92.6, which misses "value &gt;= 150"</failure>
    </testcase>
    <testcase classname="communication/nccl-all-reduce [simulated]" name="group: round-3-trial-4">
      <failure type="FailedGroup" message="busBandwidthGBps was 92.7, which misses &quot;value &gt;= 150&quot;">busBandwidthGBps was 92.7, which misses "value &gt;= 150"
Nodes: gpu-00010, gpu-00012
busBandwidthGBps was 92.7, which misses "value &gt;= 150"</failure>
    </testcase>
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00003">
      <failure type="ThresholdViolation" message="mlx5_2 ran at 22.9 GB/s (peers 46.0) in 3 of 3 trials with healthy partners. Last trial: busBandwidthGBps was 92.6, which misses &quot;value &gt;= 150&quot;. Check the cable and transceiver, then run: seatrial certification run --threshold 'busBandwidthGBps=value &gt;= 150' --nodes gpu-00003">mlx5_2 ran at 22.9 GB/s (peers 46.0) in 3 of 3 trials with healthy partners. Last trial: busBandwidthGBps was 92.6, which misses "value &gt;= 150". Check the cable and transceiver, then run: seatrial certification run --threshold 'busBandwidthGBps=value &gt;= 150' --nodes gpu-00003
Parts: mlx5_2</failure>
    </testcase>
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00006">
      <failure type="HardwareFailureDetected" message="Xid48 on GPU 0000:28:00.0: Xid 48: double-bit ECC error. Reset the GPU. Repair what the finding names, and then clear the node.">Xid48 on GPU 0000:28:00.0: Xid 48: double-bit ECC error. Reset the GPU. Repair what the finding names, and then clear the node.
Parts: GPU 0000:28:00.0</failure>
    </testcase>
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00010">
      <failure type="ThresholdViolation" message="mlx5_1 ran at 22.9 GB/s (peers 46.0) in 3 of 3 trials with healthy partners. Last trial: busBandwidthGBps was 92.7, which misses &quot;value &gt;= 150&quot;. Check the cable and transceiver, then run: seatrial certification run --threshold 'busBandwidthGBps=value &gt;= 150' --nodes gpu-00010">mlx5_1 ran at 22.9 GB/s (peers 46.0) in 3 of 3 trials with healthy partners. Last trial: busBandwidthGBps was 92.7, which misses "value &gt;= 150". Check the cable and transceiver, then run: seatrial certification run --threshold 'busBandwidthGBps=value &gt;= 150' --nodes gpu-00010
Parts: mlx5_1</failure>
    </testcase>
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00001" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00002" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00004" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00005" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00007" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00008" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00009" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00011" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00012" />
  </testsuite>
</testsuites>
