"""Running work on a few threads. Inflating, hashing and deflating release the GIL."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item")

# Each thread holds buffers, and memory must not grow with the machine.
MOST_THREADS = 16


def for_each(
    work: Callable[[_Item, threading.Event], None], items: Iterable[_Item], jobs: int
) -> None:
    """Work through the items in order. The event tells a long piece of work to give up."""
    queue = deque(enumerate(items))
    stop = threading.Event()
    failures: dict[int, BaseException] = {}

    def drain() -> None:
        while not stop.is_set():
            try:
                position, item = queue.popleft()
            except IndexError:
                return
            try:
                work(item, stop)
            except BaseException as error:
                failures[position if isinstance(error, Exception) else -1] = error
                stop.set()

    helpers = [threading.Thread(target=drain) for _ in range(min(jobs, len(queue)) - 1)]
    try:
        for helper in helpers:
            helper.start()
        drain()
        for helper in helpers:
            helper.join()
    finally:
        stop.set()
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    if failures:
        raise failures[min(failures)]
