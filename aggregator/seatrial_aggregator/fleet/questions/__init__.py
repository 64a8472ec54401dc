"""What operators ask of the fleet, as pure functions of a `view` of it.

The aggregator answers from its live state. A client that may only read what the aggregator has
published in Kubernetes runs the same functions on that.
"""
