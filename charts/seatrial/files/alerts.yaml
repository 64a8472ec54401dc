# A Prometheus rule file. No rule names a job, so it works under any scrape configuration.
groups:
  - name: seatrial
    rules:
      # No `for`: the probes and the retests have already ruled out a brief error.
      - alert: SeatrialNodeNotReady
        # One for each faulty part. Where no part is named, one for the node.
        expr: |-
          (
            max by (node, device, reason) (seatrial_node_ready{state="not-ready"})
              * on (node, device) group_right (reason)
                max by (node, device, part) (seatrial_node_fault{part!="", silenced="false"})
            or on (node, device)
            max by (node, device, reason) (seatrial_node_ready{state="not-ready"})
          )
          unless on (node) seatrial_node_maintenance
          unless on (node) seatrial_node_silenced
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.node }} is not ready: {{ $labels.reason }}{{ with $labels.part }} on {{ .
            }}{{ end }}.
          description: >-
            Keep jobs off it. `seatrial nodes show {{ $labels.node }}` gives the evidence, the
            repair and the retest.

      - alert: SeatrialFabricFault
        expr: |-
          max by (device, category, kind, place, rail) (seatrial_fabric_fault)
          unless on (kind, place, rail) seatrial_fabric_fault_silenced
        labels:
          severity: critical
        annotations:
          summary: >-
            Fabric fault: {{ $labels.kind }}{{ with $labels.rail }} {{ . }}{{ end
            }}{{ with $labels.place }} at {{ . }}{{ end }}.
          description: >-
            `seatrial status` says what to check, and gives the command that retests it.

      - alert: SeatrialEventsHeld
        expr: max(seatrial_events_held_nodes) > 0
        labels:
          severity: critical
        annotations:
          summary: "Too much of the fleet has faults. Nodes not quarantined: {{ $value }}."
          description: >-
            Jobs can still land on them. Look in `seatrial events` for a cause that they share.
            To publish the faults anyway, raise the aggregator's --hold-above.

      - alert: SeatrialEventsBlocked
        expr: sum by (device) (seatrial_agent_events_blocked) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Agents that cannot publish to NVSentinel: {{ $value }}."
          description: Their nodes are neither quarantined nor released. Their logs say why.

      - alert: SeatrialPolicyBlocked
        expr: max(seatrial_policy_blocked) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The policy cannot start its runs.
          description: Repaired nodes are not retested. The aggregator's log says why.

      - alert: SeatrialWebhookFailing
        expr: max by (receiver) (seatrial_webhook_failing) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The webhook {{ $labels.receiver }} is not accepting messages."
          description: They wait for up to 7 days. The aggregator's log says why.

      - alert: SeatrialWebhooksBlocked
        expr: max(seatrial_webhooks_blocked) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: No webhook can be sent.
          description: Their file or their queue cannot be used. The aggregator's log says why.

      - alert: SeatrialAgentsMissing
        expr: |-
          max by (device) (
            seatrial_agents_known - seatrial_agents_connected - seatrial_agents_away_in_maintenance
          ) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Agents that are not connected: {{ $value }}."
          description: >-
            Those nodes are not checked. `seatrial nodes` lists them. Read their agents' logs, or
            run `seatrial nodes forget` for a node that has left the cluster.

      # One alert for the fleet: nodes are certified together, so they go stale together.
      - alert: SeatrialCertificationStale
        expr: |-
          count by (device) (
            seatrial_node_certification_age_seconds > 7 * 86400
            unless on (node) seatrial_node_maintenance
          )
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "Nodes with no certification in 7 days: {{ $value }}."
          description: Run `seatrial certification run` on them while they are idle.

      - alert: SeatrialProbeFailing
        expr: |-
          min by (node, device, probe) (seatrial_probe_success) == 0
          unless on (node) seatrial_node_maintenance
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.probe }} probe cannot read {{ $labels.node }}."
          description: Its faults cannot be seen. `seatrial check` on the node says why.

      - alert: SeatrialAggregatorDown
        # The second part is for a node pool: a namespace with agents, while another's is ready.
        expr: >-
          absent(seatrial_aggregator_ready == 1) or (
          (count by (namespace) (seatrial_agent_info{namespace!=""})
          unless on (namespace) seatrial_aggregator_ready == 1)
          and on () seatrial_aggregator_ready{namespace!=""} == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No Seatrial aggregator is ready.
          description: >-
            No run can start, and the alerts on nodes and the fabric are silent. Read the
            aggregator's log, and check that Prometheus scrapes it.
