schemaVersion: 1
name: storage/throughput
description: fio in the agents' storage folders
scope: node
# A healthy SSD slows by a fifth or so as it fills, and a file server has other users.
peerTolerance: 0.3
gpu:
  timeout: 15m
  workload:
    storage: {sizeBytes: 4G, blockBytes: 4M, streams: 8, duration: 5s}
cpu:
  timeout: 15m
  workload:
    storage: {sizeBytes: 64M, blockBytes: 1M, streams: 2, duration: 1s}
