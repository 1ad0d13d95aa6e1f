"""The check `cpu-without-avx`: runs the wheel on an old CPU, emulated by qemu-user."""

import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import replace

from torchkiln.builders import machine
from torchkiln.catalog import smoke as catalog
from torchkiln.model.values import is_on
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.smoke.probing import Probe, describe_exit
from torchkiln.smoke.results import CheckResult
from torchkiln.smoke.runners import HostRunner
from torchkiln.support import process

Results = Mapping[str, CheckResult]

_REPEATED = ("import", "matmul", "backward", "convolution", "svd", "cpu-math")


def find_qemu() -> str | None:
    return shutil.which("qemu-x86_64") or shutil.which("qemu-x86_64-static")


@contextmanager
def in_background(wheel: TorchWheel, probe: Probe) -> Iterator[Callable[[Results], CheckResult]]:
    """Emulation is several times slower, so it runs beside the other checks. Gives a function
    that takes their results, waits for the emulator, and gives this check's."""
    qemu, runner = find_qemu(), probe.runner
    if obstacle := _obstacle(wheel):
        yield _skipping(obstacle)
    elif not isinstance(runner, HostRunner):
        yield _skipping("only the container has its libraries, and the emulator runs outside")
    elif not qemu:
        yield _skipping("qemu-x86_64 is not installed; on Debian it is in qemu-user")
    else:
        cpu, record = catalog.cpu_without_avx(), probe.folder / "emulator.pid"
        python = [qemu, "-cpu", cpu, *probe.python]
        emulated = Probe(replace(runner, record=record), python, probe.folder, f" {_place()}")
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(copy_context().run, emulated.run_once, _REPEATED, _env())
            try:
                yield lambda native: _compare(wheel, emulated, running.result(), native)
            finally:
                process.end_recorded(record, probe.folder.resolve())


def _skipping(reason: str) -> Callable[[Results], CheckResult]:
    return lambda native: CheckResult("skipped", reason)


def _place() -> str:
    return f"on an emulated CPU without AVX ({catalog.cpu_without_avx()})"


def _env() -> dict[str, str]:
    # The caller's OPENBLAS_CORETYPE is about the real CPU.
    return {"CUDA_VISIBLE_DEVICES": "-1", "OPENBLAS_CORETYPE": catalog.cpu_without_avx()}


def _compare(wheel: TorchWheel, emulated: Probe, results: Results, native: Results) -> CheckResult:
    """Looks at what passed on the real CPU. Only an illegal instruction counts against the wheel:
    any other error may be the emulator's."""
    place = _place()
    names = [name for name in results if native[name].status == "passed"]
    unpassed = {name: results[name] for name in names if results[name].status != "passed"}
    if not unpassed:
        return CheckResult("passed", f"{', '.join(names)} passed {place}")
    crashed = [name for name, each in unpassed.items() if each.details.get("signal") == "SIGILL"]
    if not crashed:
        name, result = next(iter(unpassed.items()))
        return CheckResult("skipped", f"{name} could not be run {place}: {result.reason}")
    # Some distributions build everything for newer CPUs.
    control = [*emulated.python, "-E", "-s", "-c", "import ctypes, numpy"]
    if not (outcome := emulated.runner.check(control, emulated.folder, _env())).ok:
        reason = f"this machine's Python or NumPy does not run {place}: {describe_exit(outcome)}"
        return CheckResult("skipped", reason)
    crash = f"{crashed[0]} met an illegal instruction {place}"
    if asked := _flags_for_a_newer_cpu(wheel.provenance.get("flags", {})):
        reason = f"its build asked for a newer CPU, and {crash}"
        return CheckResult("skipped", reason, {"cpu_flags": asked})
    return CheckResult("failed", crash)


def _obstacle(wheel: TorchWheel) -> str | None:
    if not wheel.target.platform == machine.this_platform() == "linux-x86_64":
        return "it is run only on linux-x86_64, for wheels of that platform"
    if wheel.keeps_official_binaries:
        return f"a {wheel.provenance.get('route')} keeps the official binaries"
    return None


def _flags_for_a_newer_cpu(flags: Mapping[str, str]) -> list[str]:
    return [
        f"{name}={value}"
        for name, value in flags.items()
        if (name == "USE_NATIVE_ARCH" and is_on(value))
        or (name.endswith("FLAGS") and re.search(catalog.newer_cpu_options(), value))
    ]
