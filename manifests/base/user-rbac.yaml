# Roles for people. Nothing is bound to them: docs/reference/security.md shows how.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: seatrial-runner
rules:
  - apiGroups: [seatrial.dev]
    resources: [certifications, workloadruns]
    verbs: [get, list, watch, create, update, patch, delete]
  # Reports, and in the seatrial namespace the fleet's state.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  - apiGroups: [""]
    resources: [nodes, events]
    verbs: [list]
  # Whether that state is current.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [seatrial-aggregator]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: seatrial-viewer
rules:
  - apiGroups: [seatrial.dev]
    resources: [certifications, workloadruns]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  - apiGroups: [""]
    resources: [nodes, events]
    verbs: [list]
  # Whether that state is current.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [seatrial-aggregator]
    verbs: [get]
---
# Nodes are in no namespace. Whoever holds a role above in some namespaces only needs this too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: seatrial-node-lister
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
