"""`nox -s wheel-3.9-cu117` builds one wheel and smoke-tests it. Other flags follow `--`."""

from torchkiln.cli import sessions

# An upgrade of torchkiln brings its new sessions. Add your own below.
sessions.register()


# The rest is for work on torchkiln itself, and `torchkiln init` leaves it out.

import sys  # noqa: E402
from pathlib import Path  # noqa: E402

import nox  # noqa: E402

DEBIAN_CONFIG = f"--config={Path(__file__).parent}/configs/debian-1.13.1.toml"


@nox.session(name="real-cpu", python=False, default=False)
def real_cpu(session: nox.Session) -> None:
    """Compile PyTorch 1.13.1 from Debian 12's source package. It takes hours, and resumes."""
    session.run(sys.executable, "tests/real/debian.py")
    session.posargs[:0] = [DEBIAN_CONFIG]
    sessions.build(session, "3.9", "cpu")


@nox.session(name="real-cuda", python=False, default=False)
def real_cuda(session: nox.Session) -> None:
    """The same with CUDA 11.8 for the GT 710, on the engine in DOCKER_HOST. Six CPU hours."""
    session.run(sys.executable, "tests/real/debian.py")
    session.run(sys.executable, "tests/real/cuda_image.py")
    # nvcc 11.8 accepts gcc up to 11. Debian's archive lacks the submodules of cuDNN and attention.
    env = ["CC=gcc-11", "CXX=g++-11", "USE_CUDNN=0", "USE_FLASH_ATTENTION=0"]
    flags = [DEBIAN_CONFIG, "--builder=docker", "--image=localhost/torchkiln-debian-cuda:11.8"]
    flags += ["--gpu=GT 710", "--wheel-version=1.13.1+cu118.debian.1"]
    session.posargs[:0] = [*flags, *(f"--env={variable}" for variable in env)]
    sessions.build(session, "3.9", "cu118")


@nox.session(python=False, default=False)
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments for pytest follow `--`."""
    # A file's tests share their servers and engines.
    at_once = ["--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]
    session.run(sys.executable, "-m", "pytest", *at_once, *session.posargs)


@nox.session(python=False, default=False)
def lint(session: nox.Session) -> None:
    """Check the style, and that imports point down."""
    session.run(sys.executable, "-m", "ruff", "check")
    session.run(sys.executable, "-m", "ruff", "format", "--check")
    session.run(str(Path(sys.executable).with_name("lint-imports")))


@nox.session(python=False, default=False)
def docs(session: nox.Session) -> None:
    """Build the manual into build/site. A link that leads nowhere fails it."""
    strict = ["--fail-on-warning", "--nitpicky", "--fresh-env", "--quiet"]
    folders = ["--doctree-dir=build/doctrees", "docs", "build/site"]
    session.run(sys.executable, "-m", "sphinx", *strict, *folders)


@nox.session(python=False, default=False)
def types(session: nox.Session) -> None:
    """Check the source's types."""
    session.run(sys.executable, "-m", "mypy")
