"""GPU readings and their judges, and the tools whose saved output gives such readings.

The agent's live probe and `seatrial analyze` both fill `facts`, and both ask `conditions` and
`nvlink` what the facts mean.
"""
