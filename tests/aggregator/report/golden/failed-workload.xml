<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="Certification nightly" tests="10" failures="2" errors="4" time="60.000">
  <testsuite name="verdict [simulated]" tests="1" failures="1" errors="0" skipped="0" time="0.000" timestamp="2026-03-02T09:00:00">
    <properties>
      <property name="devices" value="simulated" />
    </properties>
    <testcase classname="verdict [simulated]" name="result">
      <failure type="FAILED" message="8 nodes: 4 passed, 4 undecided; SIMULATED hardware">8 nodes: 4 passed, 4 undecided; SIMULATED hardware
Group gpu-[00005-00008]: Its trial failed: gpu-00005: rank 0 died
  Likely cause: A node in the group, the network or the workload. This test cannot tell which.
  No part is blamed yet. Run the retest to find it.
  seatrial certification run --category training/transformer --threshold 'avgTFLOPsPerGPU=value &gt;= 300' --nodes 'gpu-[00005-00008]'</failure>
    </testcase>
  </testsuite>
  <testsuite name="training/transformer [simulated]" tests="9" failures="1" errors="4" skipped="0" time="60.000" timestamp="2026-03-02T09:00:00">
    <properties>
      <property name="devices" value="simulated" />
    </properties>
    <testcase classname="training/transformer [simulated]" name="group: round-2-trial-0">
      <failure type="FailedGroup" message="failed: gpu-00005: rank 0 died">failed: gpu-00005: rank 0 died
Nodes: gpu-00005, gpu-00006, gpu-00007, gpu-00008
From node gpu-00005, exit code 137, reason OOMKilled
Log truncated. -o json has more at categories[].failedGroups[].failureLog.
step 11 loss 7.90
step 12 loss 7.80
step 13 loss 7.70
step 14 loss 7.60
step 15 loss 7.50
step 16 loss 7.40
step 17 loss 7.30
step 18 loss 7.20
step 19 loss 7.10
step 20 loss 7.00
step 21 loss 6.90
step 22 loss 6.80
step 23 loss 6.70
step 24 loss 6.60
step 25 loss 6.50
step 26 loss 6.40
step 27 loss 6.30
step 28 loss 6.20
step 29 loss 6.10
\x1b[31mRuntimeError: CUDA out of memory\x1b[0m</failure>
    </testcase>
    <testcase classname="training/transformer [simulated]" name="gpu-00005">
      <error type="Undecided" message="its group of 4 was bad in 3 of 3 trials (failed: gpu-00005: rank 0 died). Run again with testScale: diagnose.">its group of 4 was bad in 3 of 3 trials (failed: gpu-00005: rank 0 died). Run again with testScale: diagnose.</error>
    </testcase>
    <testcase classname="training/transformer [simulated]" name="gpu-00006">
      <error type="Undecided" message="its group of 4 was bad in 3 of 3 trials (failed: gpu-00005: rank 0 died). Run again with testScale: diagnose.">its group of 4 was bad in 3 of 3 trials (failed: gpu-00005: rank 0 died). Run again with testScale: diagnose.</error>
    </testcase>
    <testcase classname="training/transformer [simulated]" name="gpu-00007">
      <error type="Undecided" message="its group of 4 was bad in 3 of 3 trials (failed: gpu-00005: rank 0 died). Run again with testScale: diagnose.">its group of 4 was bad in 3 of 3 trials (failed: gpu-00005: rank 0 died). Run again with testScale: diagnose.</error>
    </testcase>
    <testcase classname="training/transformer [simulated]" name="gpu-00008">
      <error type="Undecided" message="its group of 4 was bad in 3 of 3 trials (failed: gpu-00005: rank 0 died). Run again with testScale: diagnose.">its group of 4 was bad in 3 of 3 trials (failed: gpu-00005: rank 0 died). Run again with testScale: diagnose.</error>
    </testcase>
    <testcase classname="training/transformer [simulated]" name="gpu-00001" />
    <testcase classname="training/transformer [simulated]" name="gpu-00002" />
    <testcase classname="training/transformer [simulated]" name="gpu-00003" />
    <testcase classname="training/transformer [simulated]" name="gpu-00004" />
  </testsuite>
</testsuites>
