"""The faulty hardware of `bit_faults.py`, and the trials that it runs there."""
