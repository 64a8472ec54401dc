"""The parts of benchmarks/chaos.py."""

import os

# Before gRPC is imported. It would otherwise log each connection that a fault breaks.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
