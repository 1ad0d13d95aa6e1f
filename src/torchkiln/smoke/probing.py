"""Runs the probe, so that a check that crashes or hangs fails alone."""

import json
import signal
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from torchkiln.smoke.results import CheckResult
from torchkiln.smoke.runners import Runner
from torchkiln.support import progress
from torchkiln.support.process import Outcome

# How a shell reports a signal.
_SIGNALLED = 128


def probe_files() -> dict[str, bytes]:
    found = (resources.files(__package__) / "probe").iterdir()
    return dict(sorted((each.name, each.read_bytes()) for each in found if each.name[-3:] == ".py"))


def write_probe(folder: Path, spec: dict[str, Any]) -> None:
    (folder / "probe").mkdir(parents=True)
    for name, content in probe_files().items():
        (folder / "probe" / name).write_bytes(content)
    (folder / "spec.json").write_text(json.dumps(spec))


@dataclass(frozen=True)
class Probe:
    runner: Runner
    # The command that starts the environment's Python.
    python: Sequence[str]
    # Where `write_probe` put it.
    folder: Path
    # Follows a check's name in reports of progress.
    suffix: str = ""

    def run(self, names: Sequence[str]) -> dict[str, CheckResult]:
        """Starts the probe anew, with the checks that are left, until all have a result."""
        results: dict[str, CheckResult] = {}
        while left := [name for name in names if name not in results]:
            results |= self.run_once(left, {})
            last = next(reversed(results))
            if env := results[last].details.get("retry_with"):
                del results[last]
                results |= self.run_once([name for name in left if name not in results], env)
            if "import" in results and results["import"].status == "failed":
                break
        return results

    def run_once(self, names: Sequence[str], env: Mapping[str, str]) -> dict[str, CheckResult]:
        """One process. Gives the results of the checks that it reached: at least the first."""
        output = self.folder / f"results-{uuid.uuid4().hex}"
        output.touch()

        def running() -> str:
            index = min(output.read_text().count("\n"), len(names) - 1)
            left = len(names) - index - 1
            more = f", with {left} to follow" if left else ""
            return f"running the check {names[index]}{self.suffix}{more}"

        argv = [*self.python, "-E", "-s", "-m", "probe", "spec.json", output.name, *names]
        with progress.reporting("smoke", running):
            outcome = self.runner.check(argv, self.folder, env)
        # A crash or a full disk may have cut the last line short.
        rows = [json.loads(line) for line in output.read_text().split("\n")[:-1]]
        results = {r["id"]: CheckResult(r["status"], r["reason"], r["details"]) for r in rows}
        crash = {"signal": _signal_name(outcome)}
        if len(rows) < len(names) and not (rows and rows[-1]["details"].get("is_last")):
            results[names[len(rows)]] = CheckResult("failed", describe_exit(outcome), crash)
        elif not outcome.ok:
            reason = f"on leaving Python, {describe_exit(outcome)}"
            results["import"] = CheckResult("failed", reason, crash)
        return results


def _signal_name(outcome: Outcome) -> str | None:
    try:
        return signal.Signals(-outcome.code if outcome.code < 0 else outcome.code - _SIGNALLED).name
    except ValueError:
        return None


def describe_exit(outcome: Outcome) -> str:
    # Windows reports a crash as a status such as 0xc0000005.
    code = hex(outcome.code) if outcome.code >> 31 > 0 else outcome.code
    how = _signal_name(outcome) or f"exit code {code}"
    if outcome.ran_out_of_memory:
        how += ", out of memory"
    return f"the process ended with {how}: {' '.join(outcome.tail[-3:])}".removesuffix(": ")
