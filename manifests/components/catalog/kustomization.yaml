# Your own catalog files, from the ConfigMaps seatrial-categories, seatrial-suites,
# seatrial-log-profiles, seatrial-profiles, seatrial-platforms, seatrial-rules and
# seatrial-checks. Each is optional. The last holds programs too, so its files are executable.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      group: apps
      name: seatrial-(agent|aggregator)
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --catalog=/etc/seatrial/catalog
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: categories, configMap: {name: seatrial-categories, optional: true}}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: categories, mountPath: /etc/seatrial/catalog/categories, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: profiles, configMap: {name: seatrial-profiles, optional: true}}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: profiles, mountPath: /etc/seatrial/catalog/profiles, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: rules, configMap: {name: seatrial-rules, optional: true}}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: rules, mountPath: /etc/seatrial/catalog/rules, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: platforms, configMap: {name: seatrial-platforms, optional: true}}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: platforms, mountPath: /etc/seatrial/catalog/platforms, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: suites, configMap: {name: seatrial-suites, optional: true}}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: suites, mountPath: /etc/seatrial/catalog/suites, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: log-profiles, configMap: {name: seatrial-log-profiles, optional: true}}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: log-profiles, mountPath: /etc/seatrial/catalog/log-profiles, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: checks, configMap: {name: seatrial-checks, optional: true, defaultMode: 493}}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: checks, mountPath: /etc/seatrial/catalog/checks, readOnly: true}
