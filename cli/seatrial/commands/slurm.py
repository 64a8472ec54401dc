"""`seatrial slurm ...`: certify a job's nodes, and check a node for slurmd."""

import typer

app = typer.Typer(no_args_is_help=True, help="Certify a Slurm allocation, or guard a Slurm node.")
