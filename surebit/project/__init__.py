"""Both ends of microTVM's Project API, version 1: JSON-RPC 2.0 over two pipes, a line for each message."""

# How long a step may take unless the user says otherwise. A first Zephyr build takes minutes.
STEP_SECONDS = 1800.0
