"""Times a surebit command."""

import os
import subprocess
import sys
import time


def cost(*args):
    """From the start of its process: seconds, and its largest process's memory.

    A new process starts with its parent's peak memory, so call this before TVM is loaded.
    """
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "surebit", *args], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"surebit {args[0]} failed")
    return [f"{time.perf_counter() - start:.1f} s", f"{usage.ru_maxrss / 1024:.0f} MiB"]
