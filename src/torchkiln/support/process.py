"""The one process runner: argument lists, streamed output, and no process left behind."""

import os
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from torchkiln.support.secrets import masker

_TAIL_LINES = 200
_LONGEST_LINE = 1 << 16
_GRACE_SECONDS = 5
_NOT_RUNNABLE = 127


@dataclass(frozen=True)
class Outcome:
    code: int
    # The last lines of standard output and standard error together.
    tail: tuple[str, ...]
    # Only a container can tell for sure.
    ran_out_of_memory: bool = False

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def text(self) -> str:
        return "\n".join(self.tail)


def run(
    argv: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    log: Path | None = None,
    on_line: Callable[[str], None] | None = None,
    record: Path | None = None,
    timeout: float | None = None,
) -> Outcome:
    """Runs a command to its end. `record` lets `end_recorded` find it if we are killed."""
    with ExitStack() as cleanup:
        try:
            # A session, not just a group: ninja puts each compiler in a group of its own.
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
        except (FileNotFoundError, PermissionError) as problem:
            return Outcome(_NOT_RUNNABLE, (str(problem),))
        cleanup.enter_context(child)
        cleanup.callback(lambda: _end(_members(child.pid) if child.returncode is None else []))
        if record:
            record.write_text(str(child.pid))
        if timeout:
            timer = threading.Timer(timeout, lambda: _end(_members(child.pid)))
            timer.start()
            cleanup.callback(timer.cancel)
        assert child.stdout
        tail = transcribe(child.stdout, os.environ if env is None else env, log, on_line)
        return Outcome(child.wait(), tail)


def transcribe(
    output: IO[str], env: Mapping[str, str], log: Path | None, on_line: Callable[[str], None] | None
) -> tuple[str, ...]:
    """Reads a command's output to its end, without the secrets of its `env`, and gives the tail."""
    mask = masker(env)
    tail: deque[str] = deque(maxlen=_TAIL_LINES)
    with log.open("a", 1, "utf-8") if log else nullcontext() as sink:
        while raw := output.readline(_LONGEST_LINE):
            line = mask(raw.rstrip("\n"))
            tail.append(line)
            if sink:
                sink.write(line + "\n")
            if on_line:
                on_line(line)
    return tuple(tail)


def end_recorded(record: Path, folder: Path) -> int:
    """Ends what a dead run left running in `folder`, and says how many processes that was."""
    if not record.exists() or not record.read_text():
        return 0
    orphans = []
    for process in _members(int(record.read_text())):
        # Process ids are reused, so the id alone does not make a process ours.
        with suppress(psutil.Error):
            if Path(process.cwd()).is_relative_to(folder):
                orphans.append(process)
    _end(orphans)
    return len(orphans) and len(orphans) + end_recorded(record, folder)


def _members(session: int) -> list[psutil.Process]:
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == session:
                members.append(psutil.Process(pid))
    return members


def _end(processes: list[psutil.Process]) -> None:
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.Error):
                stop(process)
        for _ in range(_GRACE_SECONDS * 20):
            if not (processes := list(filter(_is_alive, processes))):
                return
            time.sleep(0.05)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
