# promtool test rules manifests/monitoring/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a failed node alerts, and a ready or unknown one does not
    interval: 1m
    input_series:
      - series: seatrial_node_ready{node="n0", device="gpu", state="ready", reason="Certified"}
        values: 1x10
      - series: seatrial_node_ready{node="n1", device="gpu", state="unknown", reason="NotCertified"}
        values: 0x10
      - series: seatrial_node_ready{node="n2", device="gpu", state="not-ready", reason="ProbeFault"}
        values: 0 0 0 stale
    alert_rule_test:
      - alertname: SeatrialNodeNotReady
        eval_time: 1m
        exp_alerts:
          - exp_labels: {node: n2, device: gpu, reason: ProbeFault, severity: warning}
            exp_annotations:
              summary: "n2 is not ready: ProbeFault."
              description: >-
                Keep jobs off it. `seatrial nodes show n2` gives the evidence, the repair and the
                retest.
      - alertname: SeatrialNodeNotReady
        eval_time: 4m

  - name: each faulty part alerts once, unless it is silenced
    interval: 1m
    input_series:
      - series: seatrial_node_ready{node="n0", device="gpu", state="not-ready", reason="ProbeFault"}
        values: 0x3
      - series: seatrial_node_fault{node="n0", device="gpu", part="mlx5_3/1", code="PortDown", silenced="false"}
        values: 1x3
      - series: seatrial_node_fault{node="n0", device="gpu", part="mlx5_3/1", code="PortFlapping", silenced="false"}
        values: 1x3
      - series: seatrial_node_fault{node="n0", device="gpu", code="TooFewPorts", silenced="false"}
        values: 1x3
      - series: seatrial_node_fault{node="n0", device="gpu", part="GPU 2", code="compute/gemm", silenced="false"}
        values: 1x3
      - series: seatrial_node_fault{node="n0", device="gpu", part="GPU 5", code="compute/gemm", silenced="true"}
        values: 1x3
    alert_rule_test:
      - alertname: SeatrialNodeNotReady
        eval_time: 1m
        exp_alerts:
          - exp_labels: {node: n0, device: gpu, reason: ProbeFault, part: mlx5_3/1, severity: warning}
            exp_annotations:
              summary: "n0 is not ready: ProbeFault on mlx5_3/1."
              description: &show-n0 >-
                Keep jobs off it. `seatrial nodes show n0` gives the evidence, the repair and the
                retest.
          - exp_labels: {node: n0, device: gpu, reason: ProbeFault, part: GPU 2, severity: warning}
            exp_annotations:
              summary: "n0 is not ready: ProbeFault on GPU 2."
              description: *show-n0

  - name: maintenance and silences keep alerts quiet until they end
    interval: 1m
    input_series:
      - series: seatrial_node_ready{node="n0", device="gpu", state="not-ready", reason="ProbeFault"}
        values: 0x99
      - series: seatrial_node_maintenance{node="n0", device="gpu"}
        values: 1x70 stale
      - series: seatrial_probe_success{node="n0", device="gpu", probe="gpu"}
        values: 0x99
      - series: seatrial_node_certification_age_seconds{node="n0", device="gpu"}
        values: 700000x99
      - series: seatrial_node_ready{node="n1", device="gpu", state="not-ready", reason="FabricFault"}
        values: 0x99
      - series: seatrial_node_silenced{node="n1", device="gpu"}
        values: 1x99
      - series: seatrial_fabric_fault{device="gpu", kind="rail", place="rack-1", rail="3"}
        values: 1x99
      - series: seatrial_fabric_fault_silenced{kind="rail", place="rack-1", rail="3"}
        values: 1x99
      - series: seatrial_agents_known{device="gpu"}
        values: 3x99
      - series: seatrial_agents_connected{device="gpu"}
        values: 2x99
      - series: seatrial_agents_away_in_maintenance{device="gpu"}
        values: 1x99
      - series: seatrial_aggregator_ready
        values: 1x99
    promql_expr_test:
      - expr: ALERTS
        eval_time: 69m
    alert_rule_test:
      - alertname: SeatrialNodeNotReady
        eval_time: 72m
        exp_alerts:
          - exp_labels: {node: n0, device: gpu, reason: ProbeFault, severity: warning}
            exp_annotations:
              summary: "n0 is not ready: ProbeFault."
              description: *show-n0

  - name: webhooks alert when they stay stuck, and not when a receiver restarts
    interval: 1m
    input_series:
      - series: seatrial_webhook_failing{receiver="chat"}
        values: 1x3 0x3 1x20
      - series: seatrial_webhooks_blocked
        values: 1x3 0x3 1x20
    alert_rule_test:
      - alertname: SeatrialWebhookFailing
        eval_time: 17m
      - alertname: SeatrialWebhookFailing
        eval_time: 24m
        exp_alerts:
          - exp_labels: {receiver: chat, severity: warning}
            exp_annotations:
              summary: The webhook chat is not accepting messages.
              description: They wait for up to 7 days. The aggregator's log says why.
      - alertname: SeatrialWebhooksBlocked
        eval_time: 12m
      - alertname: SeatrialWebhooksBlocked
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No webhook can be sent.
              description: Their file or their queue cannot be used. The aggregator's log says why.

  - name: a fabric fault alerts with its place, until it is cleared
    interval: 1m
    input_series:
      - series: seatrial_fabric_fault{device="gpu", category="a/b", kind="rail", place="block-a", rail="3"}
        values: 1 1 stale
      - series: seatrial_fabric_fault{device="gpu", category="a/b", kind="unlocated"}
        values: 1 1 stale
    alert_rule_test:
      - alertname: SeatrialFabricFault
        eval_time: 1m
        exp_alerts:
          - exp_labels:
              {device: gpu, category: a/b, kind: rail, place: block-a, rail: "3", severity: critical}
            exp_annotations:
              summary: "Fabric fault: rail 3 at block-a."
              description: &rerun >-
                `seatrial status` says what to check, and gives the command that retests it.
          - exp_labels: {device: gpu, category: a/b, kind: unlocated, severity: critical}
            exp_annotations:
              summary: "Fabric fault: unlocated."
              description: *rerun
      - alertname: SeatrialFabricFault
        eval_time: 3m

  - name: missing agents alert once they have been away for longer than a reboot
    interval: 1m
    input_series:
      - series: seatrial_agents_known{device="gpu"}
        values: 10x40
      - series: seatrial_agents_connected{device="gpu"}
        values: 8x20 10x19
      - series: seatrial_agents_away_in_maintenance{device="gpu"}
        values: 0x40
    alert_rule_test:
      - alertname: SeatrialAgentsMissing
        eval_time: 10m
      - alertname: SeatrialAgentsMissing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {device: gpu, severity: warning}
            exp_annotations:
              summary: "Agents that are not connected: 2."
              description: >-
                Those nodes are not checked. `seatrial nodes` lists them. Read their agents' logs,
                or run `seatrial nodes forget` for a node that has left the cluster.
      - alertname: SeatrialAgentsMissing
        eval_time: 40m

  - name: stale certifications make one alert
    interval: 1m
    input_series:
      - series: seatrial_node_certification_age_seconds{node="n0", device="gpu"}
        values: 0+60x90
      - series: seatrial_node_certification_age_seconds{node="n1", device="gpu"}
        values: 604200+60x90
      - series: seatrial_node_certification_age_seconds{node="n2", device="gpu"}
        values: 604200+60x90
    alert_rule_test:
      - alertname: SeatrialCertificationStale
        eval_time: 65m
      - alertname: SeatrialCertificationStale
        eval_time: 75m
        exp_alerts:
          - exp_labels: {device: gpu, severity: info}
            exp_annotations:
              summary: "Nodes with no certification in 7 days: 2."
              description: Run `seatrial certification run` on them while they are idle.

  - name: a probe alerts when it keeps failing, and not when it fails now and then
    interval: 1m
    input_series:
      - series: seatrial_probe_success{node="n0", device="gpu", probe="gpu"}
        values: 0x20
      - series: seatrial_probe_success{node="n0", device="gpu", probe="network"}
        values: 0x8 1 0x10
    alert_rule_test:
      - alertname: SeatrialProbeFailing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {node: n0, device: gpu, probe: gpu, severity: warning}
            exp_annotations:
              summary: The gpu probe cannot read n0.
              description: Its faults cannot be seen. `seatrial check` on the node says why.

  - name: a hold alerts at once, and a connector's restart does not
    interval: 1m
    input_series:
      - series: seatrial_events_held_nodes
        values: 0 0 7x20
      - series: seatrial_agent_events_blocked{node="n0", device="gpu"}
        values: 1x3 0x3 1x14
    alert_rule_test:
      - alertname: SeatrialEventsHeld
        eval_time: 1m
      - alertname: SeatrialEventsHeld
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Too much of the fleet has faults. Nodes not quarantined: 7."
              description: >-
                Jobs can still land on them. Look in `seatrial events` for a cause that they share.
                To publish the faults anyway, raise the aggregator's --hold-above.
      - alertname: SeatrialEventsBlocked
        eval_time: 12m
      - alertname: SeatrialEventsBlocked
        eval_time: 19m
        exp_alerts:
          - exp_labels: {device: gpu, severity: warning}
            exp_annotations:
              summary: "Agents that cannot publish to NVSentinel: 1."
              description: Their nodes are neither quarantined nor released. Their logs say why.

  - name: a policy that stays blocked alerts, and an edit that is soon put right does not
    interval: 1m
    input_series:
      - series: seatrial_policy_blocked
        values: 1x3 0x3 1x14
    alert_rule_test:
      - alertname: SeatrialPolicyBlocked
        eval_time: 12m
      - alertname: SeatrialPolicyBlocked
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The policy cannot start its runs.
              description: Repaired nodes are not retested. The aggregator's log says why.

  - name: an aggregator that is alive but not ready does not stand in for one that has gone
    interval: 1m
    input_series:
      - series: seatrial_aggregator_ready{instance="a"}
        values: 1x10 stale
      - series: seatrial_aggregator_ready{instance="b"}
        values: 0x20
    alert_rule_test:
      - alertname: SeatrialAggregatorDown
        eval_time: 13m
      - alertname: SeatrialAggregatorDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Seatrial aggregator is ready.
              description: >-
                No run can start, and the alerts on nodes and the fabric are silent. Read the
                aggregator's log, and check that Prometheus scrapes it.

  - name: one pool's aggregator does not stand in for another's
    interval: 1m
    input_series:
      - series: seatrial_aggregator_ready{namespace="seatrial"}
        values: 1x20
      - series: seatrial_aggregator_ready{namespace="seatrial-b"}
        values: 1x10 stale
      - series: seatrial_agent_info{namespace="seatrial"}
        values: 1x20
      - series: seatrial_agent_info{namespace="seatrial-b"}
        values: 1x20
    alert_rule_test:
      - alertname: SeatrialAggregatorDown
        eval_time: 13m
      - alertname: SeatrialAggregatorDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: seatrial-b}
            exp_annotations:
              summary: No Seatrial aggregator is ready.
              description: >-
                No run can start, and the alerts on nodes and the fabric are silent. Read the
                aggregator's log, and check that Prometheus scrapes it.
