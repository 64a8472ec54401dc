apiVersion: seatrial.dev/v1alpha1
kind: Certification
metadata: {name: fuzz}
spec:
  target: {nodeNames: [a], matchExpressions: [{key: k, operator: In, values: [v]}]}
  deadline: 1h30m
  env: [{name: NCCL_IB_TC, value: "41"}]
  categories:
  - {domain: communication, variant: nccl-all-reduce, options: &own {maxBytes: 1Gi, repeatCount: 2}}
  - {domain: communication, variant: nccl-alltoall, options: {<<: *own, nodesPerJob: 4}}
  - {domain: training, variant: transformer, options: {maxSteps: 50, thresholds: {goodputRatio: value > 0.9}}}
  - {domain: training, variant: nemotron5-8b, options: {storageSize: 1Ti, enableCheckpoint: true}}
