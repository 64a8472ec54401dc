# kubectl -n seatrial create configmap seatrial-policy --from-file=policy.yaml
schemaVersion: 1
paused: false
spec:
  categories:
    - {domain: compute, variant: gemm}
    - {domain: communication, variant: nccl-all-reduce}
sweep:
  every: 7d
  between: "22:00-06:00"
budget: {maxNodes: 64, maxRuns: 8}
