"""How the library tells whoever listens what it is doing. It never prints."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Literal

from torchkiln.model.results import Finding

Unit = Literal["steps", "bytes"]


class Listener:
    """Ignores everything; the console overrides it."""

    def step(self, stage: str, text: str) -> None: ...

    def progress(self, label: str, done: int, total: int, unit: Unit) -> None: ...

    def finding(self, finding: Finding) -> None: ...


_NOBODY = Listener()
_listener = ContextVar("listener", default=_NOBODY)
_target: ContextVar[str | None] = ContextVar("target", default=None)


@contextmanager
def concerning(target: str) -> Iterator[None]:
    """Findings that are reported meanwhile belong to this target."""
    token = _target.set(target)
    try:
        yield
    finally:
        _target.reset(token)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def step(stage: str, text: str) -> None:
    _listener.get().step(stage, text)


def progress(label: str, done: int, total: int, unit: Unit = "steps") -> None:
    _listener.get().progress(label, done, total, unit)


def report(*findings: Finding) -> None:
    for finding in findings:
        _listener.get().finding(replace(finding, target=finding.target or _target.get()))
