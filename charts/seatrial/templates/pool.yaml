{{- $pool := .Values.pool }}
{{- $own := include "seatrial.home" . }}
{{- if and (not $pool.name) (or $pool.nodeSelector $pool.home) }}
{{- fail "pool.name: give the pool a name, or remove pool.nodeSelector and pool.home." }}
{{- end }}
{{- if $pool.name }}
{{- if not $pool.nodeSelector }}
{{- fail "pool.nodeSelector: give the labels that the pool's nodes have." }}
{{- end }}
{{- if eq $pool.name "default" }}
{{- fail "pool.name: default stands for the nodes that no pool selects. Choose another name." }}
{{- end }}
{{- $home := include "seatrial.poolHome" . }}
---
# Every aggregator reads this, so the pool is known even while its own is down.
apiVersion: v1
kind: ConfigMap
metadata:
  name: seatrial-pool-{{ $pool.name }}
  namespace: {{ quote $home }}
  labels:
    app.kubernetes.io/name: seatrial
    seatrial.dev/pool: {{ quote $pool.name }}
data:
  format: "1"
  namespace: {{ quote $own }}
  nodeSelector: {{ toJson $pool.nodeSelector | quote }}
{{- if include "seatrial.isFurtherPool" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: seatrial-pool-{{ $pool.name }}
  namespace: {{ quote $home }}
  labels:
    app.kubernetes.io/name: seatrial
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: seatrial-pool-{{ $pool.name }}
  namespace: {{ quote $home }}
  labels:
    app.kubernetes.io/name: seatrial
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: seatrial-pool-{{ $pool.name }}
subjects:
  - kind: ServiceAccount
    name: seatrial-aggregator
    namespace: {{ quote $own }}
{{- end }}
{{- end }}
