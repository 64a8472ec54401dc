schemaVersion: 1
name: compute/gemm
description: Matrix multiplication on each GPU
scope: node
gpu:
  timeout: 5m
  workload:
    gemm: {size: 8192, dtype: bfloat16, duration: 1m}
cpu:
  timeout: 30s
  workload:
    gemm: {size: 128, dtype: float32, duration: 2s}
---
schemaVersion: 1
name: compute/memory-bandwidth
description: Device and host-to-device copies
scope: node
# A link that trained down loses half. Healthy slots and sockets differ by less than this.
peerTolerance: 0.25
gpu:
  timeout: 5m
  workload:
    memoryCopy: {sizeBytes: 1G}
cpu:
  timeout: 30s
  workload:
    # Within one core's cache. Beyond it, the figure is mostly of what other processes are doing.
    memoryCopy: {sizeBytes: 128K, iterations: 5000}
---
schemaVersion: 1
name: compute/memory-test
description: Patterns over most of each GPU's memory
scope: node
gpu:
  timeout: 10m
  workload:
    memoryTest: {}
cpu:
  timeout: 30s
  workload:
    memoryTest: {mostBytes: 16M, iterations: 1}
