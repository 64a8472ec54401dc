"""Where nodes sit in the fabric.

A node's place is a path of `domains`, such as its block and its rack. It comes from its `labels`,
or else from one of the `files` that sites already have: a CSV table, Slurm's topology, or the
output of ibnetdiscover or iblinkinfo. Those two also give the `wiring`: each cable's switch port.
"""
