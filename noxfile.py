"""`nox -s wheel-3.9-cu117` builds one wheel and smoke-tests it. Other flags follow `--`."""

import sys
from pathlib import Path

import nox

from torchkiln.cli import sessions


def add_wheel_session(python: str, cuda: str) -> None:
    tags = ["wheel", cuda, "py" + python.replace(".", "")]

    # Nox needs no such Python itself: torchkiln installs its own.
    @nox.session(name=f"wheel-{python}-{cuda}", python=False, tags=tags, default=False)
    def wheel(session: nox.Session) -> None:
        """Build this wheel, then smoke-test it."""
        sessions.build(session, python, cuda)


for python, cuda in sessions.matrix():
    add_wheel_session(python, cuda)


@nox.session(name="real-cpu", python=False, default=False)
def real_cpu(session: nox.Session) -> None:
    """Compile PyTorch 1.13.1 from Debian 12's source package. It takes hours, and resumes."""
    session.run(sys.executable, "real/debian.py")
    session.posargs[:0] = ["--config", str(Path(__file__).parent / "configs/debian-1.13.1.toml")]
    sessions.build(session, "3.9", "cpu")


@nox.session(python=False, default=False)
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments for pytest follow `--`."""
    session.run(sys.executable, "-m", "pytest", *session.posargs)


@nox.session(python=False, default=False)
def lint(session: nox.Session) -> None:
    """Check the style, and that imports point down."""
    session.run(sys.executable, "-m", "ruff", "check")
    session.run(sys.executable, "-m", "ruff", "format", "--check")
    session.run(str(Path(sys.executable).with_name("lint-imports")))


@nox.session(python=False, default=False)
def types(session: nox.Session) -> None:
    """Check the source's types."""
    session.run(sys.executable, "-m", "mypy")
