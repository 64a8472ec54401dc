schemaVersion: 1
name: communication/nccl-all-reduce
description: All-reduce across nodes, as a ring
scope: group
gpu:
  timeout: 10m
  workload:
    collective: {collective: all_reduce, minBytes: 8K, maxBytes: 8G}
cpu:
  timeout: 30s
  workload:
    collective:
      {collective: all_reduce, minBytes: 32K, maxBytes: 2M, stepFactor: 8,
       warmups: 1, iterations: 8, joinTimeout: 5s, stallTimeout: 2s}
---
schemaVersion: 1
name: communication/nccl-all-gather
description: All-gather across nodes
scope: group
gpu:
  timeout: 10m
  workload:
    collective: {collective: all_gather, minBytes: 8K, maxBytes: 8G}
cpu:
  timeout: 30s
  workload:
    collective:
      {collective: all_gather, minBytes: 32K, maxBytes: 2M, stepFactor: 8,
       warmups: 1, iterations: 8, joinTimeout: 5s, stallTimeout: 2s}
---
schemaVersion: 1
name: communication/nccl-reduce-scatter
description: Reduce-scatter across nodes
scope: group
gpu:
  timeout: 10m
  workload:
    collective: {collective: reduce_scatter, minBytes: 8K, maxBytes: 8G}
cpu:
  timeout: 30s
  workload:
    collective:
      {collective: reduce_scatter, minBytes: 32K, maxBytes: 2M, stepFactor: 8,
       warmups: 1, iterations: 8, joinTimeout: 5s, stallTimeout: 2s}
---
schemaVersion: 1
name: communication/nccl-alltoall
description: All-to-all across nodes
scope: group
# Every rank connects to every other, and NCCL's maintainers advise against 1,000 ranks or more.
nodesPerJob: 64
gpu:
  timeout: 10m
  workload:
    collective: {collective: alltoall, minBytes: 8K, maxBytes: 8G}
cpu:
  timeout: 30s
  workload:
    collective:
      {collective: alltoall, minBytes: 32K, maxBytes: 2M, stepFactor: 8,
       warmups: 1, iterations: 8, joinTimeout: 5s, stallTimeout: 2s}
---
schemaVersion: 1
name: communication/nccl-sendrecv
description: Send to the next rank, across nodes
scope: group
gpu:
  timeout: 10m
  workload:
    collective: {collective: sendrecv, minBytes: 8K, maxBytes: 2G}
cpu:
  timeout: 30s
  workload:
    collective:
      {collective: sendrecv, minBytes: 32K, maxBytes: 2M, stepFactor: 8,
       warmups: 1, iterations: 8, joinTimeout: 5s, stallTimeout: 2s}
---
schemaVersion: 1
name: communication/nccl-loopback
description: All-reduce in each node, via its NICs
scope: node
gpu:
  timeout: 10m
  workload:
    collective: {collective: all_reduce, minBytes: 8K, maxBytes: 1G, path: nic-loopback}
cpu:
  timeout: 30s
  workload:
    collective:
      {collective: all_reduce, minBytes: 32K, maxBytes: 2M, stepFactor: 8,
       warmups: 1, iterations: 8, joinTimeout: 5s, stallTimeout: 2s}
---
schemaVersion: 1
name: communication/nccl-loopback-nvswitch
description: All-reduce in each node, over NVLink
scope: node
gpu:
  timeout: 10m
  workload:
    collective: {collective: all_reduce, minBytes: 8K, maxBytes: 8G}
cpu:
  timeout: 30s
  workload:
    collective:
      {collective: all_reduce, minBytes: 32K, maxBytes: 2M, stepFactor: 8,
       warmups: 1, iterations: 8, joinTimeout: 5s, stallTimeout: 2s}
---
schemaVersion: 1
name: communication/nvlink-pairs
description: Copies between every two GPUs of a node
scope: node
# Two links of eighteen. A single link is for NVML's counters to name.
peerTolerance: 0.1
gpu:
  timeout: 5m
  workload:
    nvlinkPairs: {sizeBytes: 512M}
---
schemaVersion: 1
name: communication/nccl-multi-node-nvlink
description: All-reduce across nodes, as NCCL chooses
scope: group
gpu:
  timeout: 10m
  workload:
    collective: {collective: all_reduce, minBytes: 8K, maxBytes: 8G, path: nvlink}
