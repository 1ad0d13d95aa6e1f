"""Tidies up after a command that was killed, and so could not do it itself.

A small process waits on a pipe, which closes however its command ends. It then does the chores
that are still open.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

_telling = threading.Lock()


@contextmanager
def if_killed(chore: Callable[[], object]) -> Iterator[None]:
    """`chore` is pickled, and is done if this process dies within the block."""
    _tell(id(chore), pickle.dumps(chore))
    try:
        yield
    finally:
        _tell(id(chore), None)


def _tell(key: int, chore: bytes | None) -> None:
    # If it was killed itself, the next command in the workspace tidies up.
    with _telling, suppress(OSError):
        pipe = _undertaker().stdin
        assert pipe
        pipe.write(pickle.dumps((key, chore)))


@cache
def _undertaker() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # Out of the way of a signal to the command's whole group.
        start_new_session=True,
    )


def _serve() -> None:
    chores: dict[int, bytes] = {}
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            key, chore = pickle.load(sys.stdin.buffer)
            chores.pop(key, None)
            chores |= {key: chore} if chore else {}
    for chore in reversed(chores.values()):
        with suppress(Exception):
            pickle.loads(chore)()


if __name__ == "__main__":
    # Or it would keep the user's folder from being removed or unmounted.
    os.chdir(os.sep)
    _serve()
