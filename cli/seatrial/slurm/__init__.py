"""What the `seatrial slurm` commands do.

`certify` runs an aggregator in its own process, and `agent_steps` starts the agents with srun. Each
is a `task` that reads its secrets from standard input, and stops when that closes, so none outlives
the command. `launch` then hands over to the user's own program. `health_check` is for slurmd.
"""
