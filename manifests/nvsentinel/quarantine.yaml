# Helm values for NVSentinel: cordon a node that has a Seatrial fault.
# Helm replaces lists, so alone this would turn NVSentinel's own rulesets off. Use add-values.py.
global:
  faultQuarantine:
    enabled: true
fault-quarantine:
  ruleSets:
    - name: Seatrial faults
      enabled: true
      version: "1"
      match:
        all:
          - kind: HealthEvent
            expression: event.agent == 'seatrial' && event.isFatal == true
          - kind: Node
            expression: >-
              !('k8saas.nvidia.com/ManagedByNVSentinel' in node.metadata.labels) ||
              node.metadata.labels['k8saas.nvidia.com/ManagedByNVSentinel'] != 'false'
          - kind: Node
            expression: >-
              !('nvsentinel.dgxc.nvidia.com/managed' in node.metadata.labels) ||
              node.metadata.labels['nvsentinel.dgxc.nvidia.com/managed'] != 'false'
      cordon:
        shouldCordon: true
