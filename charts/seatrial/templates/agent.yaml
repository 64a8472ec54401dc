{{- /* manifests/base/agent.yaml and manifests/components give the reason for each setting. */}}
{{- $agent := .Values.agent }}
{{- $access := $agent.gpuAccess }}
{{- if eq $agent.device "cpu" }}
{{- if ne $access "runtime-class" }}
{{- fail (printf "agent.gpuAccess: %s has no use when agent.device is cpu. Remove one of them." $access) }}
{{- end }}
{{- $access = "none" }}
{{- end }}
{{- $connector := .Values.nvsentinel.connector }}
{{- $gpuLabel := eq $access "gke" | ternary "cloud.google.com/gke-gpu" "nvidia.com/gpu.present" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: seatrial-agent
  namespace: {{ include "seatrial.namespace" . }}
  labels: {{- include "seatrial.labels" "agent" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "seatrial.labels" "agent" | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels: {{- include "seatrial.labels" "agent" | nindent 8 }}
      {{- if eq $access "cdi" }}
      annotations:
        nvidia.cdi.k8s.io/container.agent: management.nvidia.com/gpu=all
      {{- end }}
    spec:
      serviceAccountName: seatrial-agent
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with $agent.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- include "seatrial.pullSecrets" . | nindent 6 }}
      nodeSelector: {{ merge dict .Values.pool.nodeSelector ($agent.nodeSelector | default (dict $gpuLabel "true")) | toJson }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: nvidia.com/gpu.deploy.client, operator: DoesNotExist}
              - matchExpressions:
                  - {key: nvidia.com/gpu.deploy.client, operator: In, values: ["true"]}
      tolerations: {{ toJson $agent.tolerations }}
      {{- if eq $access "runtime-class" }}
      runtimeClassName: {{ quote $agent.runtimeClassName }}
      {{- end }}
      {{- $resources := deepCopy $agent.resources }}
      {{- if eq $access "dra" }}
      {{- $_ := set $resources "claims" (list (dict "name" "gpus")) }}
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: seatrial-agent}
      {{- end }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      hostPID: true
      containers:
        - name: agent
          image: {{ include "seatrial.image" (list . $agent) }}
          args:
            - agent
            - --aggregator={{ include "seatrial.aggregatorHost" . }}:7443
            - --node-name=$(NODE_NAME)
            - --address=$(HOST_IP)
            - --state=/var/lib/seatrial
            - --ca-file=/etc/seatrial/ca/ca.crt
            - --token-file=/var/run/secrets/seatrial/token
            - --metrics=:{{ int $agent.metricsPort }}
            - --exit-for-driver
            - --nccl-conf=/proc/1/root/etc/nccl.conf
            {{- if eq $agent.device "cpu" }}
            - --device=cpu
            {{- end }}
            {{- if eq $connector "socket" }}
            - --nvsentinel-socket=/var/run/nvsentinel/nvsentinel.sock
            {{- else if eq $connector "central" }}
            - {{ printf "--nvsentinel-address=%s" .Values.nvsentinel.centralAddress | quote }}
            - --nvsentinel-ca-file=/etc/nvsentinel/ca/ca.crt
            {{- end }}
            {{- if ne $connector "none" }}
            - --nvsentinel-token-file=/var/run/secrets/nvsentinel/token
            {{- end }}
            {{- include "seatrial.args" . | indent 12 }}
            {{- range $agent.disks }}
            - {{ printf "--disk=%s" . | quote }}
            {{- end }}
            {{- range $agent.requiredMounts }}
            - {{ printf "--require-mount=%s" . | quote }}
            {{- end }}
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: HOST_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            {{- $env := dict "NVIDIA_VISIBLE_DEVICES" "all" "NVIDIA_DRIVER_CAPABILITIES" "compute,utility" }}
            {{- if $agent.efa }}
            {{- $env = merge $env (dict "NCCL_NET_PLUGIN" "ofi" "FI_PROVIDER" "efa" "FI_EFA_USE_HUGE_PAGE" "0") }}
            {{- end }}
            {{- if eq $access "gke" }}
            {{- $_ := set $env "LD_LIBRARY_PATH" "/usr/local/nvidia/lib64" }}
            {{- end }}
            {{- /* Server-side apply refuses a name that is there twice, so the user's replaces ours. */}}
            {{- range $agent.extraEnv }}
            {{- $_ := unset $env .name }}
            {{- end }}
            {{- range $name, $value := $env }}
            - {name: {{ $name }}, value: {{ quote $value }}}
            {{- end }}
            {{- range $agent.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ int $agent.metricsPort }}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources: {{ toJson $resources }}
          securityContext:
            privileged: true
          volumeMounts:
            - {name: state, mountPath: /var/lib/seatrial}
            - {name: ca, mountPath: /etc/seatrial/ca, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/seatrial, readOnly: true}
            - {name: kmsg, mountPath: /dev/kmsg, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
            {{- if eq $access "gke" }}
            - {name: driver, mountPath: /usr/local/nvidia, readOnly: true}
            - {name: nvidiactl, mountPath: /dev/nvidiactl}
            - {name: nvidia-uvm, mountPath: /dev/nvidia-uvm}
            {{- end }}
            {{- if eq $connector "socket" }}
            - {name: nvsentinel, mountPath: /var/run/nvsentinel}
            {{- else if eq $connector "central" }}
            - {name: nvsentinel-ca, mountPath: /etc/nvsentinel/ca, readOnly: true}
            {{- end }}
            {{- if ne $connector "none" }}
            - {name: nvsentinel-token, mountPath: /var/run/secrets/nvsentinel, readOnly: true}
            {{- end }}
            {{- include "seatrial.catalogMounts" . | indent 12 }}
            {{- range $agent.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: state
          hostPath: {path: /var/lib/seatrial, type: DirectoryOrCreate}
        - name: ca
          configMap:
            name: seatrial-ca
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: seatrial, expirationSeconds: 3600}
        - name: kmsg
          hostPath: {path: /dev/kmsg, type: CharDevice}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 16Gi}
        {{- if eq $access "gke" }}
        - name: driver
          hostPath: {path: /home/kubernetes/bin/nvidia, type: Directory}
        - name: nvidiactl
          hostPath: {path: /dev/nvidiactl, type: CharDevice}
        - name: nvidia-uvm
          hostPath: {path: /dev/nvidia-uvm, type: CharDevice}
        {{- end }}
        {{- if eq $connector "socket" }}
        - name: nvsentinel
          hostPath: {path: /var/run/nvsentinel, type: DirectoryOrCreate}
        {{- else if eq $connector "central" }}
        - name: nvsentinel-ca
          configMap: {name: nvsentinel-ca}
        {{- end }}
        {{- if ne $connector "none" }}
        - name: nvsentinel-token
          projected:
            sources:
              - serviceAccountToken:
                  path: token
                  audience: platform-connector.nvsentinel.nvidia.com
                  expirationSeconds: 3600
        {{- end }}
        {{- include "seatrial.catalogVolumes" . | indent 8 }}
        {{- range $agent.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
