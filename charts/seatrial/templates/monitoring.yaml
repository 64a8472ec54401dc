{{- $monitoring := .Values.monitoring }}
{{- $ours := dict "app.kubernetes.io/name" "seatrial" }}
{{- $labels := merge dict $ours $monitoring.labels | toJson }}
{{- if ne $monitoring.scrape "none" }}
---
apiVersion: monitoring.coreos.com/v1
kind: {{ $monitoring.scrape }}
metadata:
  name: seatrial
  namespace: {{ include "seatrial.namespace" . }}
  labels: {{ $labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: seatrial
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [aggregator, agent]}
  {{ eq $monitoring.scrape "PodMonitor" | ternary "podMetricsEndpoints" "endpoints" }}:
    - port: metrics
      interval: {{ $monitoring.interval }}
      # The aggregator's `node` label names the node measured, not the one that it runs on.
      honorLabels: true
{{- end }}
{{- if eq $monitoring.scrape "ServiceMonitor" }}
---
# Only so that the ServiceMonitor can find the agents.
apiVersion: v1
kind: Service
metadata:
  name: seatrial-agent
  namespace: {{ include "seatrial.namespace" . }}
  labels: {{- include "seatrial.labels" "agent" | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "seatrial.labels" "agent" | nindent 4 }}
  ports:
    - {name: metrics, port: {{ int .Values.agent.metricsPort }}, targetPort: metrics}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: seatrial
  namespace: {{ include "seatrial.namespace" . }}
  labels: {{ $labels }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: seatrial-dashboard{{ include "seatrial.suffix" . }}
  namespace: {{ $monitoring.dashboard.namespace | default (include "seatrial.home" .) | quote }}
  labels: {{ merge dict $ours $monitoring.dashboard.labels | toJson }}
data:
  seatrial.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
