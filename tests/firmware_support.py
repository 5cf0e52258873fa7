"""Helpers for the tests of formats, projects and boards."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from support import WARNINGS, tflite_micro_tensors
from tflite import Model

ZIG_CC = [sys.executable, "-m", "ziglang", "cc"]


def run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_and_run(folder, *arguments, cc=ZIG_CC):
    run(*cc, *WARNINGS, *arguments, "-o", folder / "program.exe")
    return run(folder / "program.exe")


def tflite_micro_outputs(path, inputs):
    graph, tensors = Model.GetRootAs(path.read_bytes()).Subgraphs(0), tflite_micro_tensors(path, inputs)
    return [np.array(tensors(int(index))).ravel() for index in graph.OutputsAsNumpy()]


def c_bytes(values):
    return "{" + ", ".join(map(str, values.tobytes())) + "}"


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def wait_until(condition):
    """The limit only keeps a failure from hanging."""
    for _ in range(600):
        if condition():
            return
        time.sleep(0.05)
    raise AssertionError("it never happened")


def recording_qemu(folder, monkeypatch, qemu):
    """Puts a QEMU first on PATH that notes its process ID, and gives a function that lists those."""
    wrapper, noted = folder / "bin" / Path(qemu).name, folder / "pids"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\necho $$ >> "{noted}"\nexec "{qemu}" "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)
    return lambda: noted.read_text().split() if noted.exists() else []
