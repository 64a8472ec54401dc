"""Runs trials as Kubernetes Jobs, for the workloads that bring an image of their own."""
