# Helm values for NVSentinel: keep a new or repaired node cordoned until it passes a certification,
# whichever monitor quarantined it. Use add-values.py, which keeps NVSentinel's own tests.
# It needs NVSentinel 1.35 or later.
global:
  lifecycleManager:
    enabled: true
  # A node is validated only after a full drain.
  nodeDrainer:
    enabled: true
lifecycle-manager:
  config:
    providers:
      # NVSentinel creates the Certification, waits for one of these conditions, and gives itself
      # the permissions for that. An incomplete run is Failed, and so is retried.
      seatrial:
        apiGroup: seatrial.dev
        version: v1alpha1
        kind: Certification
        resource: certifications
        templateFile: seatrial-certification.yaml
        supportsTestBatching: false
        retries: 2
        timeoutSeconds: 3900
        successfulCondition: {type: Succeeded, status: "True"}
        failedCondition: {type: Failed, status: "True"}
    tests:
      seatrial:
        provider: seatrial
        # One node each, or a bad node would keep the rest of its batch cordoned.
        supportsBatchingNodes: false
        minimumNodesPerBatch: 1
        batchFailurePolicy: fail
    newNodeValidation:
      newNodeTests: [seatrial]
    templates:
      seatrial-certification.yaml: |
        apiVersion: seatrial.dev/v1alpha1
        kind: Certification
        metadata:
          name: {{.ValidationRequestName}}-{{.TestGroupName}}
          namespace: {{.Namespace}}
        spec:
          target:
            nodeNames: ["{{(index .Nodes 0).NodeName}}"]
          deadline: 1h
          # The node has often just booted, and a busy or new fleet has no partner to lend it.
          waitForAgents: 20m
          waitForPartners: 10m
          withoutPartner: Loopback
          categories:
            - {domain: diagnostics, variant: node-health}
            - {domain: compute, variant: gemm}
            - {domain: communication, variant: nccl-all-reduce}
fault-quarantine:
  validation:
    enabled: true
    ruleSets:
      - name: Seatrial certification after a repair
        enabled: true
        version: "1"
        match:
          all:
            - kind: HealthEvent
              expression: event.isFatal == true
        tests: [seatrial]
