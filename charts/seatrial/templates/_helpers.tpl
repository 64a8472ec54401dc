{{/* Quoted, since YAML would read a name such as 2024 or no as something else. */}}
{{- define "seatrial.namespace" -}}
{{ include "seatrial.home" . | quote }}
{{- end }}

{{- define "seatrial.home" -}}
{{ .Values.namespace.name | default .Release.Namespace }}
{{- end }}

{{/* Where the pools are declared. */}}
{{- define "seatrial.poolHome" -}}
{{ if .Values.pool.name }}{{ .Values.pool.home | default "seatrial" }}{{ else }}{{ include "seatrial.home" . }}{{ end }}
{{- end }}

{{/* Empty for the first release, which alone has the objects that a cluster has one of. */}}
{{- define "seatrial.isFurtherPool" -}}
{{ if ne (include "seatrial.poolHome" .) (include "seatrial.home" .) }}true{{ end }}
{{- end }}

{{/* Ends the names of what each release has outside its own namespace. */}}
{{- define "seatrial.suffix" -}}
{{ if include "seatrial.isFurtherPool" . }}-{{ .Values.pool.name }}{{ end }}
{{- end }}

{{/* What the agents dial. */}}
{{- define "seatrial.aggregatorHost" -}}
{{ .Values.aggregator.standby | ternary "seatrial-aggregators" "seatrial-aggregator" }}.{{ include "seatrial.home" . }}.svc
{{- end }}

{{/* Takes a component's name. */}}
{{- define "seatrial.labels" -}}
app.kubernetes.io/name: seatrial
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the chart's context and one service's values. */}}
{{- define "seatrial.image" -}}
{{- $root := first . }}
{{- $image := (last .).image }}
{{- $name := list (trimSuffix "/" $root.Values.image.registry) $image.name | compact | join "/" }}
{{- if $image.digest }}
{{- printf "%s@%s" $name $image.digest | quote }}
{{- else }}
{{- printf "%s:%s" $name ($root.Values.image.tag | default $root.Chart.AppVersion) | quote }}
{{- end }}
{{- end }}

{{- define "seatrial.pullSecrets" -}}
{{- with .Values.image.pullSecrets -}}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The arguments that both services take. */}}
{{- define "seatrial.args" -}}
{{- if .Values.catalog.enabled }}
- --catalog=/etc/seatrial/catalog
{{- end }}
{{- if ne .Values.logFormat "text" }}
- --log-format={{ .Values.logFormat }}
{{- end }}
{{- end }}

{{- define "seatrial.catalogFolders" -}}
{{- if .Values.catalog.enabled }}categories profiles rules platforms suites log-profiles checks{{ end }}
{{- end }}

{{- define "seatrial.catalogMounts" -}}
{{- range include "seatrial.catalogFolders" . | splitList " " | compact }}
- {name: {{ . }}, mountPath: /etc/seatrial/catalog/{{ . }}, readOnly: true}
{{- end }}
{{- end }}

{{- define "seatrial.catalogVolumes" -}}
{{- range include "seatrial.catalogFolders" . | splitList " " | compact }}
{{- /* 493 is 0755: a site check's program is among its files. */}}
- {name: {{ . }}, configMap: {name: seatrial-{{ . }}, optional: true{{ if eq . "checks" }}, defaultMode: 493{{ end }}}}
{{- end }}
{{- end }}
