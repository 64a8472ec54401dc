<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="Certification nightly" tests="19" failures="3" errors="0" time="100.000">
  <testsuite name="verdict [simulated]" tests="1" failures="1" errors="0" skipped="0" time="0.000" timestamp="2026-03-02T09:00:00">
    <properties>
      <property name="devices" value="simulated" />
    </properties>
    <testcase classname="verdict [simulated]" name="result">
      <failure type="FAILED" message="16 nodes: 16 passed; 1 fabric fault; SIMULATED hardware">16 nodes: 16 passed; 1 fabric fault; SIMULATED hardware
Uplink of rack-2: 32 of 32 trials that left rack-2 ran at 23.0 GB/s (peers 45.9), and those inside ran well.
  Likely cause: Dead or degraded links from this domain's switches to the next level.
  Check the links and port counters of the uplink.
  seatrial certification run --nodes 'gpu-[00001-00016]'</failure>
    </testcase>
  </testsuite>
  <testsuite name="communication/nccl-all-reduce [simulated]" tests="18" failures="2" errors="0" skipped="0" time="100.000" timestamp="2026-03-02T09:00:00">
    <properties>
      <property name="devices" value="simulated" />
    </properties>
    <testcase classname="communication/nccl-all-reduce [simulated]" name="fabric: uplink rack-2">
      <failure type="uplink" message="32 of 32 trials that left rack-2 ran at 23.0 GB/s (peers 45.9), and those inside ran well. Check the links and port counters of the uplink.">32 of 32 trials that left rack-2 ran at 23.0 GB/s (peers 45.9), and those inside ran well. Check the links and port counters of the uplink.</failure>
    </testcase>
    <testcase classname="communication/nccl-all-reduce [simulated]" name="group: round-2-trial-29">
      <failure type="FailedGroup" message="busBandwidthGBps was 22.8, and its peers reach 45.9">busBandwidthGBps was 22.8, and its peers reach 45.9
Nodes: gpu-00006, gpu-00014</failure>
    </testcase>
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00001" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00002" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00003" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00004" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00005" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00006" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00007" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00008" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00009" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00010" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00011" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00012" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00013" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00014" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00015" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00016" />
  </testsuite>
</testsuites>
