# Lets the pods of a validation's Job reach each other. NVSentinel's own policy selects every pod in
# its namespace, and admits only its metrics ports. NCCL picks its ports at random, so none is named.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: seatrial-jobs
  namespace: nvsentinel
spec:
  podSelector: &jobs
    matchExpressions:
      - {key: seatrial.dev/job, operator: Exists}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *jobs
