"""Removal of directories after this process exits, because Windows cannot delete the files it has open."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

# Standard input closes when the parent exits, possibly just before its files do.
_REMOVAL_CODE = """
import os, shutil, sys, time
sys.stdin.read()
for directory in sys.argv[1:]:
    for _ in range(50):
        shutil.rmtree(directory, ignore_errors=True)
        if not os.path.exists(directory):
            break
        time.sleep(0.1)
"""
_removal_processes: list[subprocess.Popen[bytes]] = []  # Keeps their standard input open until exit.


def remove_after_exit(directories: Sequence[Path]) -> None:
    """Start a process that removes `directories` when this one has exited. Raises OSError if it cannot."""
    process = subprocess.Popen(
        [sys.executable, "-S", "-c", _REMOVAL_CODE, *directories],
        cwd=Path(sys.executable).parent,  # `-c` imports from the working directory.
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    _removal_processes.append(process)
