"""Kubernetes, as an adapter on top of the rest.

`cluster` follows nodes and tenants, and `jobs` runs trials in pods. The `controller` turns
Certification and WorkloadRun resources into runs, and writes their `results` back. A client that
has only a kubeconfig reads what the `publisher` has `published`, and sends `client_requests`.
`environment` puts these together.
"""
