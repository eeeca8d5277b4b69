"""A script for another interpreter, from Python 3.7 on: it prints what that interpreter is."""

from __future__ import annotations

import json
import os
import platform
import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES


def describe() -> dict[str, object]:
    version = sys.implementation.version
    free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")
    markers = {
        "implementation_name": sys.implementation.name,
        "implementation_version": f"{version.major}.{version.minor}.{version.micro}",
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_release": platform.release(),
        "platform_system": platform.system(),
        "python_full_version": platform.python_version().rstrip("+"),
        "python_version": ".".join(platform.python_version_tuple()[:2]),
        "sys_platform": sys.platform,
    }
    return {
        "executable": sys.executable,
        "prefix": sys.base_prefix,
        "markers": markers,
        "platform": sysconfig.get_platform(),
        "bits": 64 if sys.maxsize > 2**32 else 32,
        "musl": "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or ""),
        "abiflags": getattr(sys, "abiflags", "t" if free_threaded else ""),
        "suffixes": EXTENSION_SUFFIXES,
    }


if __name__ == "__main__":
    print(json.dumps(describe()))
