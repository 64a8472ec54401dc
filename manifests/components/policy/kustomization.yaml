# Certifies nodes automatically, as policy.yaml in the ConfigMap seatrial-policy says. Without that
# ConfigMap it starts nothing. See docs/keep-ready.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - target:
      kind: Deployment
      name: seatrial-aggregator
    # A folder, since a file mounted by subPath would never change.
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --policy=/etc/seatrial/policy/policy.yaml
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: policy, configMap: {name: seatrial-policy, optional: true}}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: policy, mountPath: /etc/seatrial/policy, readOnly: true}
