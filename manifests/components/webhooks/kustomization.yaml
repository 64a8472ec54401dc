# Posts faults and finished runs to the receivers that webhooks.yaml in the Secret seatrial-webhooks
# lists. Without that Secret it sends nothing. See docs/monitor.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: Deployment
      name: seatrial-aggregator
    # A folder, since a file mounted by subPath would never change.
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --webhooks=/etc/seatrial/webhooks/webhooks.yaml
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: webhooks, secret: {secretName: seatrial-webhooks, optional: true}}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: webhooks, mountPath: /etc/seatrial/webhooks, readOnly: true}
