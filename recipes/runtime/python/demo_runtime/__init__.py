"""A small graph runtime. Importing a plugin's package adds its operators."""

import math
import struct
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from demo_runtime import _runtime
from demo_runtime._runtime import operators

__all__ = ["Result", "operators", "run"]


class Result(NamedTuple):
    values: array
    devices: tuple[str, ...]
    """Where each node ran, as its operator reports it: "cpu" or "cuda"."""


def run(graph: str | bytes, values: Iterable[float], shape: Sequence[int]) -> Result:
    """Run a graph, in protobuf's text or binary format, on a tensor's values in row order."""
    floats = array("f", values)
    if min(shape, default=0) < 0 or math.prod(shape) != len(floats):
        raise ValueError(f"{len(floats)} values do not have the shape {tuple(shape)}")
    data, sizes = bytearray(floats), bytearray(struct.pack(f"{len(shape)}N", *shape))
    is_text = isinstance(graph, str)
    devices = _runtime.run(graph.encode() if is_text else graph, is_text, data, sizes)
    return Result(array("f", data), tuple(devices))
