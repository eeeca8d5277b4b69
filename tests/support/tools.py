"""Finding and running the real tools that the tests build with."""

import os
import shutil
import subprocess

import pytest


def need(*names):
    """The path of the first of these programs that is installed. Skips the test if none is."""
    for name in names:
        if found := shutil.which(name):
            return found
    pytest.skip(f"{names[0]} is not installed")


def run(*command, check=True, env=None, **options):
    """Run a program with its output captured. `env` adds to the environment."""
    done = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, **{key: str(value) for key, value in (env or {}).items()}},
        **options,
    )
    if check:
        assert done.returncode == 0, f"{command} failed:\n{done.stdout}\n{done.stderr}"
    return done
