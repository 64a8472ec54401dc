"""Starts certifications unasked. `decide` is the whole of the reasoning, and `loop` acts on it."""
