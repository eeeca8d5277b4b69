"""The process that edits binaries. LIEF holds the GIL, and bad input can crash it.

It reads pickled jobs from standard input, and answers each with None or an error.
None in place of a job asks it to import LIEF, and is not answered.
"""

from __future__ import annotations

import contextlib
import enum
import gc
import importlib
import os
import pickle
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from wheelfix.binary.edit import Edit
from wheelfix.binary.model import Format
from wheelfix.errors import EditError, WheelfixError


class Job(NamedTuple):
    label: str
    format: Format
    source: Path
    destination: Path
    edits: Mapping[str, Edit]
    patcher: str = "auto"


def _perform(job: Job) -> WheelfixError | None:
    editor = importlib.import_module(f"wheelfix.binary.{job.format}.editor")
    try:
        editor.edit(job.source, job.destination, job.edits, job.patcher)
    except WheelfixError as error:
        return error
    except Exception as error:
        return EditError(str(error) or type(error).__name__)
    return None


def serve() -> None:
    # Ctrl-C is the parent's to handle, and whatever LIEF prints must not reach the answers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # Importing LIEF makes 67,000 enum members. Guarding each against reassignment, in Python, is
    # a quarter of that time. Nothing but an editor runs in this process.
    with contextlib.suppress(AttributeError):
        del enum.EnumMeta.__setattr__
    gc.set_threshold(1_000_000)
    importlib.import_module("wheelfix.binary.elf.editor")
    with contextlib.suppress(EOFError):
        while True:
            if job := pickle.load(sys.stdin.buffer):
                pickle.dump(_perform(job), answers)
                answers.flush()
            else:
                importlib.import_module("lief")
