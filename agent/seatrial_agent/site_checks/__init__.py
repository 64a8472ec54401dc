"""Runs a site's own checks, for the probes and for trials alike.

`installed` joins each definition with its program, `runner` runs one under the `supervisor`, and
`judge` reads the outcome as a Nagios plugin's.
"""
