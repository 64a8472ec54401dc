# In place of the nvsentinel component: agents publish to NVSentinel's central connector. They wait
# for the ConfigMap nvsentinel-ca, which docs/quarantine.md shows how to make.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: seatrial-agent}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --nvsentinel-address=platform-connector-deployment.nvsentinel.svc.cluster.local:50051
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --nvsentinel-ca-file=/etc/nvsentinel/ca/ca.crt
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --nvsentinel-token-file=/var/run/secrets/nvsentinel/token
  - patch: |-
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: seatrial-agent, namespace: seatrial}
      spec:
        template:
          spec:
            containers:
              - name: agent
                volumeMounts:
                  - {name: nvsentinel-ca, mountPath: /etc/nvsentinel/ca, readOnly: true}
                  - {name: nvsentinel-token, mountPath: /var/run/secrets/nvsentinel, readOnly: true}
            volumes:
              - name: nvsentinel-ca
                configMap: {name: nvsentinel-ca}
              - name: nvsentinel-token
                projected:
                  sources:
                    - serviceAccountToken:
                        path: token
                        audience: platform-connector.nvsentinel.nvidia.com
                        expirationSeconds: 3600
