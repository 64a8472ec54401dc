schemaVersion: 1
name: network/rdma-bandwidth
description: perftest's RDMA writes on every rail
scope: group
nodesPerJob: 2
gpu:
  timeout: 3m
  workload:
    rdma: {test: bandwidth, sizeBytes: 1M}
cpu:
  timeout: 3m
  workload:
    # This still fills a NIC, and gives Soft-RoCE on a slow link enough writes to count.
    rdma: {test: bandwidth, sizeBytes: 32K}
---
schemaVersion: 1
name: network/rdma-latency
description: Small RDMA writes, timed on every rail
scope: group
nodesPerJob: 2
gpu: &latency
  timeout: 2m
  workload:
    rdma: {test: latency, sizeBytes: 8, duration: 2s, queuePairs: 1}
cpu: *latency
