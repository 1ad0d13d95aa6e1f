"""The Nox sessions: one per Python and CUDA pair, and `validate`."""

import logging
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import chdir, suppress
from itertools import pairwise
from pathlib import Path

import nox
from nox.sessions import Session

from torchkiln.catalog import releases
from torchkiln.cli import program
from torchkiln.config.load import load_config
from torchkiln.model.config import Config
from torchkiln.model.target import CPU, numbers, variant
from torchkiln.support.errors import Refusal

__all__ = ["build", "matrix", "register", "validate"]

_INTERRUPTED = 130


def register() -> None:
    """Adds all of torchkiln's sessions to the noxfile that calls this. None runs by default."""
    # Nox looks for uv even for a session that has no environment, and says so.
    logging.getLogger("nox").addFilter(lambda record: record.msg != "uv binary not found.")
    for python, cuda in _of_the_config() if _is_plain_listing() else matrix():
        _register_wheel(python, cuda)

    @nox.session(name="validate", python=False, default=False)
    def release_gate(session: Session) -> None:
        """The release gate: check the wheels in dist, and write reports. Flags follow `--`."""
        validate(session)


def _register_wheel(python: str, cuda: str) -> None:
    tags = ["wheel", cuda, "py" + python.replace(".", "")]

    # Nox needs no such Python itself: torchkiln installs its own.
    @nox.session(name=f"wheel-{python}-{cuda}", python=False, tags=tags, default=False)
    def wheel(session: Session) -> None:
        """Build this wheel, then smoke-test it. `nox -l -t wheel` lists every pair."""
        build(session, python, cuda)


def matrix() -> list[tuple[str, str]]:
    """Pairs such as ("3.9", "cu117"): those of the catalog's releases, and the config's."""
    rows = [(series.pythons, (CPU, *series.cudas)) for series in releases.all_series()]
    if config := _config():
        asked = config.matrix
        rows += [(asked.python or pythons, asked.cuda or cudas) for pythons, cudas in list(rows)]
    return _pairs(rows)


def _of_the_config() -> list[tuple[str, str]]:
    """Its matrix. What that leaves open is filled in from its release, or else from all."""
    if not (config := _config()):
        return matrix()
    asked, known = config.matrix, releases.all_series()
    own = [each for each in known if f"{config.source.commit}.".startswith(f"v{each.minor}.")]
    return _pairs(
        (asked.python or each.pythons, asked.cuda or (CPU, *each.cudas)) for each in own or known
    )


def _is_plain_listing() -> bool:
    return len(sys.argv) == 2 and sys.argv[1] in ("-l", "--list", "--list-sessions")


def _config() -> Config | None:
    # Nox has left the user's folder by now. A bad config is for the session to report.
    with suppress(Refusal, OSError):
        return load_config(_config_flag(), Path(os.environ.get("PWD") or Path.cwd()))
    return None


def _pairs(rows: Iterable[tuple[Sequence[str], Sequence[str]]]) -> list[tuple[str, str]]:
    pairs = {(python, cuda) for pythons, cudas in rows for python in pythons for cuda in cudas}
    ordered = sorted(pairs, key=lambda pair: (numbers(pair[0]), numbers(pair[1])))
    return [(python, variant(cuda)) for python, cuda in ordered]


def _config_flag() -> dict[str, str]:
    words = [part for word in sys.argv for part in word.split("=", 1)]
    return next(({"config": name} for flag, name in pairwise(words) if flag == "--config"), {})


def build(session: Session, python: str, cuda: str) -> None:
    """Builds one target and smoke-tests it. Other flags follow `--`."""
    if any(word.partition("=")[0] in ("--python", "--cuda") for word in session.posargs):
        session.error("The session's name gives the Python and the CUDA version; pick another.")
    if {"-k", "--keywords"} & set(sys.argv) and any("wheel-" in word for word in sys.argv):
        session.error("-k reads a session's name as a subtraction, and selects all. Use -s.")
    _run(session, "build", "--python", python, "--cuda", cuda)


def validate(session: Session) -> None:
    """Holds a folder of wheels to the config. Flags follow `--`."""
    _run(session, "validate")


def _run(session: Session, task: str, *flags: str) -> None:
    # Nox turns on every library's debug messages, and those would show secrets in flags.
    for library in ("invoke", "git", "filelock", "asyncio", "rattler", "docker", "urllib3"):
        logging.getLogger(library).setLevel(logging.WARNING)
    # In this process: Nox would give a child only half a second to end its compilers.
    with chdir(session.invoked_from):
        code = program.run([task, *flags, *session.posargs])
    if code == _INTERRUPTED:
        raise KeyboardInterrupt
    if code:
        session.error(f"{task} ended with exit code {code}")
