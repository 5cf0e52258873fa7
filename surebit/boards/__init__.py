"""Bare-metal firmware for boards, real or in QEMU: its templates, and checks and measurements through them."""

from pathlib import Path

BOARDS = {path.stem: path for path in sorted(Path(__file__).with_name("definitions").glob("*.toml"))}
# How long a board may say nothing before we give up on it, unless the user says otherwise.
SILENT_SECONDS = 30.0
