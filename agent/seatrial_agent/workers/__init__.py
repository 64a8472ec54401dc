"""Runs trials in real processes.

The `forkserver` imports torch once, and forks a `group` of ranks for each trial. It kills them at
their deadline, when their `phases` show no progress, or when the agent has gone. `supervision` cuts
a trial that NCCL's log shows on the wrong path. `summary` makes one result of their exits. Trials
on different rails run side by side, and a rail's one rank is kept for that rail's next trial.
"""
