"""Importing this package registers the GroupNorm operator with demo_runtime."""

from collections.abc import Iterable, Sequence

# The runtime comes first: once its library is loaded, the plugin finds it wherever it lies.
import demo_runtime

# isort: split
from demo_plugin import _plugin  # noqa: F401

__all__ = ["group_norm"]


def group_norm(
    values: Iterable[float],
    shape: Sequence[int],
    groups: int,
    *,
    weight: Iterable[float] = (),
    bias: Iterable[float] = (),
    epsilon: float = 1e-5,
    device: str = "cpu",
) -> demo_runtime.Result:
    """Normalise a tensor of shape (N, C, ...). Raises RuntimeError if `device` cannot do it."""
    if device not in ("cpu", "cuda"):
        raise ValueError(f'device must be "cpu" or "cuda", not {device!r}')
    attributes = {"groups": [groups], "epsilon": [epsilon], "weight": weight, "bias": bias}
    fields = " ".join(
        f'attribute {{ name: "{name}" values: {list(map(float, numbers))} }}'
        for name, numbers in attributes.items()
    )
    graph = f'node {{ op: "GroupNorm" device: {device.upper()} {fields} }}'
    return demo_runtime.run(graph, values, shape)
