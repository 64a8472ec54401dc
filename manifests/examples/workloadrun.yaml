# Trains on the pool's nodes, four at a time, and holds each group to a goodput of 0.9. It needs a
# namespace in which Seatrial may start Jobs: see docs/your-own-image.md.
apiVersion: seatrial.dev/v1alpha1
kind: WorkloadRun
metadata:
  name: smoke
spec:
  target:
    nodeSelector: {pool: new}
  numNodes: 4
  image: registry.example/train:1
  framework:
    torch:
      script: /app/train.py
      args: [--config, /config/job.toml]
  config:
    inline:
      job.toml: |
        [training]
        steps = 200
  securityContext:
    capabilities: {add: [IPC_LOCK]}  # for RDMA, unless the runtime lets containers lock memory
  checkpoint: {storageSize: 500Gi, maxRestarts: 2}
  goodputMeasurement: {logProfileRef: torchtitan}
  thresholds:
    goodputRatio: value >= 0.9
  orchestration:
    timeoutPerJob: 1h
