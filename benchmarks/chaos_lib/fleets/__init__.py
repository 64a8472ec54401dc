"""Chaos on simulated fleets with faulty hardware.

A `run` certifies real `agents` on simulated hardware through a real `aggregator` process. Two
`strikes` hit those services in mid run, and `promises` says what must hold afterwards.
"""
