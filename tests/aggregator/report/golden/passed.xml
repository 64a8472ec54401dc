<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="Certification nightly" tests="9" failures="0" errors="0" time="80.000">
  <testsuite name="verdict [simulated]" tests="1" failures="0" errors="0" skipped="0" time="0.000" timestamp="2026-03-02T09:00:00">
    <properties>
      <property name="devices" value="simulated" />
    </properties>
    <testcase classname="verdict [simulated]" name="result" />
  </testsuite>
  <testsuite name="communication/nccl-all-reduce [simulated]" tests="8" failures="0" errors="0" skipped="0" time="80.000" timestamp="2026-03-02T09:00:00">
    <properties>
      <property name="devices" value="simulated" />
    </properties>
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00001" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00002" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00003" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00004" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00005" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00006" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00007" />
    <testcase classname="communication/nccl-all-reduce [simulated]" name="gpu-00008" />
  </testsuite>
</testsuites>
