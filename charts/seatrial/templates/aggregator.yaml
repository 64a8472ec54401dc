{{- /* manifests/base/aggregator.yaml gives the reason for each setting. */}}
{{- $aggregator := .Values.aggregator }}
{{- $image := include "seatrial.image" (list . $aggregator) }}
{{- if and $aggregator.standby (not $aggregator.storage.enabled) }}
{{- fail "aggregator.standby: a standby needs the journal's volume. Set aggregator.storage.enabled." }}
{{- end }}
{{- if $aggregator.storage.enabled }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: seatrial-aggregator
  namespace: {{ include "seatrial.namespace" . }}
  labels:
    app.kubernetes.io/name: seatrial
  annotations:
    # The journal is the only record of which nodes are proven and which have failed.
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ $aggregator.storage.accessMode }}]
  {{- with $aggregator.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote $aggregator.storage.size }}
---
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: seatrial-aggregator
  namespace: {{ include "seatrial.namespace" . }}
  labels: {{- include "seatrial.labels" "aggregator" | nindent 4 }}
spec:
  selector: {{- include "seatrial.labels" "aggregator" | nindent 4 }}
  ports:
    - {name: grpc, port: 7443, targetPort: grpc}
    - {name: metrics, port: 9443, targetPort: metrics}
{{- if $aggregator.standby }}
---
# Its name resolves to both pods. Only the one that holds the Lease listens, and an agent tries each
# address. So the standby can be Ready, which `helm --wait` and every health check expect.
apiVersion: v1
kind: Service
metadata:
  name: seatrial-aggregators
  namespace: {{ include "seatrial.namespace" . }}
  labels: {{- include "seatrial.labels" "aggregator" | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "seatrial.labels" "aggregator" | nindent 4 }}
  ports:
    - {name: grpc, port: 7443, targetPort: grpc}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: seatrial-aggregator
  namespace: {{ include "seatrial.namespace" . }}
  labels: {{- include "seatrial.labels" "aggregator" | nindent 4 }}
spec:
  replicas: {{ $aggregator.standby | ternary 2 1 }}
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "seatrial.labels" "aggregator" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "seatrial.labels" "aggregator" | nindent 8 }}
    spec:
      serviceAccountName: seatrial-aggregator
      enableServiceLinks: false
      {{- with $aggregator.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- include "seatrial.pullSecrets" . | nindent 6 }}
      nodeSelector: {{ $aggregator.nodeSelector | default (dict "kubernetes.io/os" "linux") | toJson }}
      affinity:
        {{- if and $aggregator.standby (eq $aggregator.storage.accessMode "ReadWriteOnce") }}
        # The volume attaches to one node.
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "seatrial.labels" "aggregator" | nindent 18 }}
        {{- else if $aggregator.standby }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "seatrial.labels" "aggregator" | nindent 20 }}
        {{- end }}
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: nvidia.com/gpu.present, operator: NotIn, values: ["true"]}
                  {{- if eq .Values.agent.gpuAccess "gke" }}
                  - {key: cloud.google.com/gke-gpu, operator: NotIn, values: ["true"]}
                  {{- end }}
      tolerations: {{ toJson $aggregator.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: aggregator
          image: {{ $image }}
          args:
            - aggregator
            - --listen=0.0.0.0:7443
            - --state=/var/lib/seatrial
            - --kubernetes
            - --metrics=0.0.0.0:9443
            {{- if $aggregator.standby }}
            - --tls-name={{ include "seatrial.aggregatorHost" . }}
            {{- end }}
            {{- if include "seatrial.isFurtherPool" . }}
            - --pool-home={{ include "seatrial.poolHome" . }}
            {{- end }}
            {{- if .Values.nodeReadiness.enabled }}
            - --publish-readiness
            {{- end }}
            {{- if .Values.policy.enabled }}
            - --policy=/etc/seatrial/policy/policy.yaml
            {{- end }}
            {{- if .Values.webhooks.enabled }}
            - --webhooks=/etc/seatrial/webhooks/webhooks.yaml
            {{- end }}
            {{- include "seatrial.args" . | indent 12 }}
            {{- range $aggregator.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: SEATRIAL_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: SEATRIAL_POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: SEATRIAL_PLACEHOLDER_IMAGE
              value: {{ $image }}
            {{- range $aggregator.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7443}
            - {name: metrics, containerPort: 9443}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: {{ $aggregator.standby | ternary "/healthz" "/readyz" }}, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson $aggregator.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: state, mountPath: /var/lib/seatrial}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.policy.enabled }}
            - {name: policy, mountPath: /etc/seatrial/policy, readOnly: true}
            {{- end }}
            {{- if .Values.webhooks.enabled }}
            - {name: webhooks, mountPath: /etc/seatrial/webhooks, readOnly: true}
            {{- end }}
            {{- include "seatrial.catalogMounts" . | indent 12 }}
            {{- range $aggregator.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: state
          {{- if $aggregator.storage.enabled }}
          persistentVolumeClaim:
            claimName: seatrial-aggregator
          {{- else }}
          emptyDir: {sizeLimit: {{ quote $aggregator.storage.size }}}
          {{- end }}
        - name: tmp
          emptyDir:
            sizeLimit: 1Gi
        {{- if .Values.policy.enabled }}
        - {name: policy, configMap: {name: seatrial-policy, optional: true}}
        {{- end }}
        {{- if .Values.webhooks.enabled }}
        - name: webhooks
          secret:
            secretName: {{ quote .Values.webhooks.secretName }}
            optional: true
        {{- end }}
        {{- include "seatrial.catalogVolumes" . | indent 8 }}
        {{- range $aggregator.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
