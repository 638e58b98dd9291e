"""The agent's two jobs in a Kubernetes cluster: `topology` and `dra`. They need the `kubernetes` extra."""

import os

# Before gRPC is loaded. Our children only exec, and its fork handlers would stall them.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
