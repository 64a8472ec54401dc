"""Debian's own Slurm, on four nodes with shaped links."""
