# Each agent publishes its faults to NVSentinel's connector on its own node. NVSentinel acts on
# them only once it has the ruleset in manifests/nvsentinel.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: seatrial-agent}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --nvsentinel-socket=/var/run/nvsentinel/nvsentinel.sock
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --nvsentinel-token-file=/var/run/secrets/nvsentinel/token
  # The folder and not the socket, which is made anew when the connector restarts.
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
                  - {name: nvsentinel, mountPath: /var/run/nvsentinel}
                  - {name: nvsentinel-token, mountPath: /var/run/secrets/nvsentinel, readOnly: true}
            volumes:
              - name: nvsentinel
                hostPath: {path: /var/run/nvsentinel, type: DirectoryOrCreate}
              - name: nvsentinel-token
                projected:
                  sources:
                    - serviceAccountToken:
                        path: token
                        audience: platform-connector.nvsentinel.nvidia.com
                        expirationSeconds: 3600
