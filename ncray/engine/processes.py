"""Ending every process of a local Ray."""

import contextlib
import os

import psutil


def kill_session(session: int) -> None:
    """Ray's workers have process groups of their own, but stay in the session even once orphaned."""
    for _ in range(2):  # again, for any that were starting meanwhile
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if process.pid != os.getpid() and os.getsid(process.pid) == session:
                    process.kill()
