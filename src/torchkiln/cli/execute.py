"""Runs one task through the API, and turns however it ends into output and an exit code."""

import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pkgutil import resolve_name
from typing import Any

from torchkiln import api
from torchkiln.cli import report
from torchkiln.cli.console import Console
from torchkiln.cli.flags import spelt
from torchkiln.cli.specs import TASKS, Spec, spec_of
from torchkiln.model.results import error
from torchkiln.support.errors import refusal
from torchkiln.support.secrets import mask_finding

if sys.platform == "win32":
    _HANG_UP = signal.SIGBREAK
else:
    _HANG_UP = signal.SIGHUP
# Those that were given, by their names without dashes in front.
Flags = Mapping[str, Any]
# They say only how a result is shown.
_OF_THE_OUTPUT = ("json", "show-env")


def execute(task: str, flags: Flags, chain: Sequence[str]) -> int:
    spec = spec_of(task, flags)
    if "dry" in flags and spec.has_plan:
        spec = TASKS["plan"]
        flags = {name: value for name, value in flags.items() if name != "dry"}

    def action(console: Console) -> api.Result:
        _require_usable(spec, flags, chain)
        arguments = {k.replace("-", "_"): v for k, v in flags.items() if k not in _OF_THE_OUTPUT}
        if spec.name == "shell":
            arguments["json"] = "json" in flags
        with nullcontext() if spec.name == "shell" else console.breaking_silence():
            result: api.Result = resolve_name(spec.function)(**arguments, progress=console)
        return result

    return conclude(spec, flags, action)


def _require_usable(spec: Spec, flags: Flags, chain: Sequence[str]) -> None:
    if len(chain) > 1:
        raise refusal(
            "usage",
            f"In `{' '.join(chain)}`, each task would get only the flags after it.",
            f"Run {chain[-1]} alone: a stage runs the earlier ones that are missing.",
        )
    if "dry" in flags and "dry" not in spec.flags:
        raise refusal("usage", f"--dry means plan, and this {spec.name} has none.", "Leave it out.")
    if spec.required and spec.required not in flags:
        message = f"{spec.name} needs {spelt(spec.required)}."
        raise refusal("usage", message, f"For example: {spec.example_for('torchkiln')}")


def conclude(spec: Spec | None, flags: Flags, action: Callable[[Console], api.Result]) -> int:
    """`spec` is None if no task was named."""
    console, code, result = Console(is_plan=spec is TASKS["plan"]), 0, None
    with _signals_interrupt():
        try:
            result = action(console)
        except (api.Refusal, api.Failure, api.Interrupted) as problem:
            code, result = problem.exit_code, problem.result
            for finding in problem.findings:
                console(mask_finding(finding))
        except KeyboardInterrupt:
            # Before the task had begun.
            code = api.Interrupted.exit_code
            console(error("interrupted", "Interrupted.", "Run the same command again."))
        except Exception as problem:
            code = api.Failure.exit_code
            fix = "This is a fault in torchkiln: please report it. Finished work is kept."
            frames = traceback.extract_tb(problem.__traceback__)[-4:]
            places = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
            console(mask_finding(error("internal-error", repr(problem), fix, places)))
        finally:
            console.close()
    if "json" in flags:
        outcome = result or api.Result(ok=False, findings=tuple(console.findings))
        print(report.as_json(outcome, spec.lists if spec else ()))
    elif spec and result:
        show = resolve_name(f"torchkiln.cli.summaries.{spec.shown_by}")
        tables = show(result, with_env=True) if "show-env" in flags else show(result)
        if text := report.as_text(tables):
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
