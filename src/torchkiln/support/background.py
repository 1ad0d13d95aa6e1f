"""A thread that runs for as long as a block does."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context


@contextmanager
def alongside(watch: Callable[[threading.Event], None]) -> Iterator[None]:
    """`watch` must return once its event is set. It has the caller's listener for events."""
    finished = threading.Event()
    thread = threading.Thread(target=copy_context().run, args=[watch, finished])
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
