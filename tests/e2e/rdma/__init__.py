"""Real perftest over Soft-RoCE, in a virtual machine that has no network device.

Python is too slow under emulation, so the agents and the aggregator run on the host. The perftest
on an agent's PATH is a relay, which has the guest run the real one.
"""

FOLDER_VARIABLE = "SEATRIAL_E2E_GUEST"
