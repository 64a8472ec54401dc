# The policy's runs are Certifications in this namespace. They are deleted as their runs are pruned.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: seatrial-policy
  namespace: seatrial
rules:
  - apiGroups: [seatrial.dev]
    resources: [certifications]
    verbs: [get, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: seatrial-policy
  namespace: seatrial
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: seatrial-policy
subjects:
  - kind: ServiceAccount
    name: seatrial-aggregator
    namespace: seatrial
