{{- $home := include "seatrial.home" . }}
{{- range concat (.Values.jobsInDefault | ternary (list "default") list) .Values.jobNamespaces | uniq }}
{{- if or (eq . $home) (eq . (include "seatrial.poolHome" $)) (hasPrefix "kube-" .) }}
{{- fail (printf "jobNamespaces: remove %s. Seatrial starts no Job in its own namespace, nor in Kubernetes' own." .) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: seatrial-launcher{{ include "seatrial.suffix" $ }}
  namespace: {{ quote . }}
  labels:
    app.kubernetes.io/name: seatrial
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: seatrial-launcher
subjects:
  - kind: ServiceAccount
    name: seatrial-aggregator
    namespace: {{ quote $home }}
{{- end }}
