"""The cluster's nodes and tenants, as the fleet's scheduler.

`objects` reads what Nodes, Pods and DRA objects say about GPUs and about maintenance.
`placeholders` hold a node's GPUs during a run, and give way to maintenance.
`pools` says which aggregator has a node, where there are several.
"""
