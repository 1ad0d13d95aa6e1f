"""What every function of the API shares: it collects findings, and ends in a value or an error."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from torchkiln.api._keywords import checked
from torchkiln.diagnose.findings import with_causes
from torchkiln.model.results import Finding, error, has_error
from torchkiln.support import events
from torchkiln.support.errors import Failure, KilnError, failure
from torchkiln.support.secrets import mask, mask_finding

# Set inside git's hooks, where they would point our git at the user's repository.
_GIT_VARIABLES = ("DIR", "WORK_TREE", "INDEX_FILE", "OBJECT_DIRECTORY", "COMMON_DIR")
# As a field's metadata: the JSON has no such key when its value is None.
OMIT_IF_NONE = {"omit_if_none": True}
_Ending = KilnError | OSError | KeyboardInterrupt


@dataclass(frozen=True, kw_only=True)
class Result:
    """Its attributes are the keys of the task's JSON. One named `details` is private."""

    schema: int = 1
    ok: bool = True
    findings: tuple[Finding, ...] = ()


class Interrupted(KeyboardInterrupt):
    """Ctrl-C. Finished work is kept."""

    exit_code = 130
    result: Any = None

    def __init__(self, *findings: Finding) -> None:
        super().__init__(*findings)
        self.findings = findings


class Stopped(Exception):
    """Carries what a task has to show to the error that it ends in."""

    def __init__(self, problem: _Ending, result: Result) -> None:
        self.problem = problem
        self.result = result


_P = ParamSpec("_P")
_R = TypeVar("_R", bound=Result)


def task(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Passes events on to the argument `progress`, and puts all findings into the outcome."""

    @wraps(function)
    def run(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        collector = _Collector(kwargs.get("progress"))
        with events.listening(collector), _without_git_variables():
            try:
                result = function(*args, **checked(function, kwargs))
            except _CallbackError as carried:
                raise carried.cause from None
            except Stopped as stop:
                raise _ending(stop.problem, stop.result, collector) from None
            except (KilnError, OSError, KeyboardInterrupt) as problem:
                raise _ending(problem, None, collector) from None
        return replace(result, findings=tuple(collector.findings))

    return run


def fail_on_errors(result: _R, findings: Sequence[Finding]) -> _R:
    """Reports the findings. An error among them fails the task."""
    if has_error(findings):
        raise Stopped(Failure(*findings), result)
    events.report(*findings)
    return result


@contextmanager
def with_partial_result(result: Callable[[], Result]) -> Iterator[None]:
    """Should the task stop meanwhile, this is what it has to show."""
    try:
        yield
    except (KilnError, OSError, KeyboardInterrupt) as problem:
        raise Stopped(problem, result()) from None


class _CallbackError(Exception):
    """Carries the caller's own OSError past the code that handles ours."""

    def __init__(self, cause: OSError) -> None:
        self.cause = cause


class _Collector:
    def __init__(self, listener: Any) -> None:
        self.findings: list[Finding] = []
        self._listener = listener

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.Step):
            event = replace(event, text=mask(event.text))
        elif isinstance(event, Finding):
            event = mask_finding(event)
            # What was said of all targets is not said again of each.
            if event in self.findings or replace(event, target=None) in self.findings:
                return
            self.findings.append(event)
        try:
            if callable(self._listener):
                self._listener(event)
        except OSError as problem:
            raise _CallbackError(problem) from None


def _ending(
    problem: _Ending, result: Result | None, collector: _Collector
) -> KilnError | Interrupted:
    cause = _explained(problem)
    events.report(*with_causes(cause.findings))
    ending = type(cause)(*collector.findings)
    if result:
        ending.result = replace(result, ok=False, findings=ending.findings)
    return ending


def _explained(problem: _Ending) -> KilnError | Interrupted:
    if isinstance(problem, KeyboardInterrupt):
        fix = "Run the same command again: it carries on where it stopped."
        return Interrupted(error("interrupted", "Interrupted. Finished work is kept.", fix))
    if isinstance(problem, OSError):
        is_full = problem.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = "Free some disk space" if is_full else "Check that path and its permissions"
        fix += ", then run the same command again. TORCHKILN_HOME moves the workspace."
        return failure("disk-full" if is_full else "os-error", f"{problem}.", fix)
    return problem


@contextmanager
def _without_git_variables() -> Iterator[None]:
    names = [f"GIT_{name}" for name in _GIT_VARIABLES]
    callers = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(callers)
