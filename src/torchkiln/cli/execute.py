"""Runs one task, and turns however it ends into output and an exit code."""

import errno
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from torchkiln.cli import actions, report
from torchkiln.cli.console import Console
from torchkiln.model.results import error
from torchkiln.support import events
from torchkiln.support.errors import Failure, KilnError, refusal
from torchkiln.workflows.diagnosis import with_causes
from torchkiln.workflows.result import Result

INTERRUPTED = 130
if sys.platform == "win32":
    _HANG_UP = signal.SIGBREAK
else:
    _HANG_UP = signal.SIGHUP
# Set inside git's hooks, where they would point our git at the user's repository.
_GIT_VARIABLES = ("DIR", "WORK_TREE", "INDEX_FILE", "OBJECT_DIRECTORY", "COMMON_DIR")


def execute(task: str, flags: Mapping[str, Any], is_dry: bool, chain: Sequence[str]) -> int:
    for name in _GIT_VARIABLES:
        os.environ.pop(f"GIT_{name}", None)
    has_no_plan = task in ("smoke", "libtorch", *actions.OWN_MODULE) or "wheel" in flags
    shown = "plan" if is_dry and not has_no_plan else task

    def action(result: Result) -> None:
        if len(chain) > 1:
            raise refusal(
                "usage",
                f"In `{' '.join(chain)}`, each task would get only the flags after it.",
                f"Run {chain[-1]} alone: a stage runs the earlier ones that are missing.",
            )
        if is_dry and has_no_plan:
            raise refusal("usage", f"--dry means plan, and this {task} has none.", "Leave it out.")
        actions.perform(shown, flags, result)

    return conclude(shown, "json" in flags, action)


def conclude(task: str, as_json: bool, action: Callable[[Result], None]) -> int:
    result, console, code = Result(), Console(), 0
    with events.listening(console), _signals_interrupt():
        try:
            action(result)
        except KilnError as problem:
            code = problem.exit_code
            events.report(*with_causes(problem.findings))
        except KeyboardInterrupt:
            code = INTERRUPTED
            fix = "Run the same command again: it carries on where it stopped."
            events.report(error("interrupted", "Interrupted. Finished work is kept.", fix))
        except OSError as problem:
            code = Failure.exit_code
            is_full = problem.errno in (errno.ENOSPC, errno.EDQUOT)
            fix = "Free some disk space" if is_full else "Check that path and its permissions"
            fix += ", then run the same command again. TORCHKILN_HOME moves the workspace."
            events.report(error("disk-full" if is_full else "os-error", f"{problem}.", fix))
        except Exception as problem:
            code = Failure.exit_code
            fix = "This is a fault in torchkiln: please report it. Finished work is kept."
            frames = traceback.extract_tb(problem.__traceback__)[-4:]
            places = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
            events.report(error("internal-error", repr(problem), fix, places))
        finally:
            console.close()
    if as_json:
        print(report.as_json(task, code == 0, console.findings, result))
    elif text := report.as_text(task, result):
        # A path may have letters that the terminal's encoding lacks.
        encoding = sys.stdout.encoding
        print(text.encode(encoding, "backslashreplace").decode(encoding))
    return code


@contextmanager
def _signals_interrupt() -> Iterator[None]:
    """A CI job's SIGTERM, or a closed terminal, ends the compilers as Ctrl-C does."""
    is_main = threading.current_thread() is threading.main_thread()
    # nohup has set SIGHUP to be ignored, and that must hold.
    numbers = [n for n in (signal.SIGTERM, _HANG_UP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers if is_main else []:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers if is_main else []:
            signal.signal(number, signal.SIG_DFL)
