# It has no permissions: its token only tells the aggregator which node the agent is on.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: seatrial-agent
  namespace: seatrial
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: seatrial-agent
  namespace: seatrial
  labels:
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: seatrial
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: seatrial-agent
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: seatrial-agent
      nodeSelector:
        nvidia.com/gpu.present: "true"
      # The GPU Operator changes this label to clear a node of the driver's clients, such as this
      # pod, before it unloads the driver or changes the MIG layout.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: nvidia.com/gpu.deploy.client, operator: DoesNotExist}
              - matchExpressions:
                  - {key: nvidia.com/gpu.deploy.client, operator: In, values: ["true"]}
      # A cordoned or quarantined node is the one that needs retesting.
      tolerations:
        - operator: Exists
      # With NVIDIA_VISIBLE_DEVICES below, this shows every GPU without holding nvidia.com/gpu.
      runtimeClassName: nvidia
      # Ranks use the node's own interfaces and RDMA devices.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # NVML names processes by their host PIDs, and the agent must tell its workers from tenants.
      hostPID: true
      containers:
        - name: agent
          image: seatrial-agent
          args:
            - agent
            - --aggregator=seatrial-aggregator.seatrial.svc:7443
            - --node-name=$(NODE_NAME)
            - --address=$(HOST_IP)
            - --state=/var/lib/seatrial
            - --ca-file=/etc/seatrial/ca/ca.crt
            - --token-file=/var/run/secrets/seatrial/token
            - --metrics=:9444
            - --exit-for-driver
            - --nccl-conf=/proc/1/root/etc/nccl.conf
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: HOST_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
          ports:
            - {name: metrics, containerPort: 9444}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          # Patient, because a restart ends the trial that is loading the node.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          # Ranks share this cgroup. A CPU limit would throttle them and read as a slow node.
          # The CPU request is their weight against other pods on a busy node. The memory request
          # is for an idle agent, and the limit is for eight ranks and /dev/shm.
          resources:
            requests: {cpu: "1", memory: 256Mi}
            limits: {memory: 64Gi}
          # For the RDMA devices, the kernel log, PCI configuration space and locked memory.
          # /dev/infiniband is not mounted, since that would create it on a host with no RDMA.
          securityContext:
            privileged: true
          volumeMounts:
            - {name: state, mountPath: /var/lib/seatrial}
            - {name: ca, mountPath: /etc/seatrial/ca, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/seatrial, readOnly: true}
            - {name: kmsg, mountPath: /dev/kmsg, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        # On the host, so that a latched fault outlives the pod.
        - name: state
          hostPath: {path: /var/lib/seatrial, type: DirectoryOrCreate}
        # The aggregator publishes it, so on a first install the agents wait for that.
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
