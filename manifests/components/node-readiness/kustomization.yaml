# Publishes readiness as the condition SeatrialReady and the label seatrial.dev/readiness of each
# GPU Node. See docs/keep-ready.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - target:
      kind: Deployment
      name: seatrial-aggregator
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --publish-readiness
