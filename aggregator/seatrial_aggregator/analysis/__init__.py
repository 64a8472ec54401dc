"""Reads logs that were made elsewhere, and judges the hosts that they name.

`sources` finds the files, and each is read as the `kinds` that its content shows. `series` and
`batches` sort the runs that can be compared, `other_causes` sets aside the failures that blame no
host, and `judgement` gives the rest to the same planner as a live run has.
"""
