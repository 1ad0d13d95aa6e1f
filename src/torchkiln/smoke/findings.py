"""What the user is told of the checks: an error for each failure, and warnings."""

from collections.abc import Mapping, Sequence

from torchkiln.model.results import Check, Finding, error, warning
from torchkiln.smoke.results import CheckResult

# PyTorch's own limit for a release.
_SLOW_FIRST_CALL = 20
_GENERAL_FIX = (
    "Run smoke on the official wheel of this release. If that passes, suspect your patches, "
    "your --env or the compiler."
)
_FIXES = {
    **dict.fromkeys(
        (
            "self-contained",
            "search-paths",
            "cudnn",
            "nvrtc",
            "lazy-libraries",
            "library-names",
            "openmp",
            "tags",
        ),
        "Repack the wheel as the build made it: repack --wheel FILE --libs FOLDER.",
    ),
    "arch-list": "Build with those architectures in --arch.",
    "cpu-math": "Suspect the compiler: gcc 7 miscompiles these on aarch64. Build with a newer one, "
    "and without options such as -ffast-math. Or a patch has changed these kernels.",
    "cpu-without-avx": "Look for -march or -mavx in your patches, the compiler's defaults and the "
    "bundled libraries. If every machine has AVX, say so: --env CXXFLAGS=-mavx.",
    "splice": "Look for another copy of that library in LD_LIBRARY_PATH or LD_PRELOAD. If there is "
    "none, build with --route compile.",
    "commit": "Build from a git checkout, or with torchkiln, which records the commit.",
    "clean-room": "See why `import` failed. `image` under [test] names another system.",
    "auditwheel": "Build on an older system, or without the symbols that it names.",
    "matrix": "Build the missing wheels into this folder, or take them out of [matrix].",
    "fits-torch": "Build the package for this torch with extend, or take the odd wheel out.",
    "packages": "Build the set into this folder, or take that package out of [[packages]].",
    "siblings": "Build all wheels of this version from one config, or relabel the odd one.",
    "promises": "Build the wheel from this config, or validate it against its own.",
}
# Errors that are not the wheel's, by their key in a result's details: id, message and fix.
_NOT_THE_WHEELS = {
    "compiler_error": (
        "compile-untried",
        "In the check {name}, torch.compile could not generate code on this machine.",
        "It needs a compiler, Python's headers and, for a GPU, Triton, all of an age that "
        "suits this release. If the official wheel compiles here, the fault is this wheel's.",
    ),
    "machine_error": (
        "gpu-untried",
        "The check {name} could not try the wheel: {reason}.",
        "Run smoke on a machine that the wheel is for. If this is one, remove that cause, or "
        "build with a --cuda that suits its card and its driver.",
    ),
    "release_error": (
        "release-bug",
        "The check {name} met a bug that the official wheel has too: {reason}.",
        "If you need that feature, carry a patch for the bug, or build a later release.",
    ),
}


def failures(checks: Sequence[Check], fixes: Mapping[str, str] = _FIXES) -> list[Finding]:
    return [
        error("check-failed", f"The check {c.id} failed: {c.reason}", _fix(c, fixes), [c.wheel])
        for c in checks
        if c.status == "failed"
    ]


def warnings(results: Mapping[str, CheckResult]) -> list[Finding]:
    details = {name: result.details for name, result in results.items()}
    findings = []
    if (seconds := details.get("cuda-tensor", {}).get("seconds", 0)) > _SLOW_FIRST_CALL:
        findings.append(
            warning(
                "cuda-first-call-slow",
                f"The first CUDA call took {seconds:.0f} s: most likely the driver compiled PTX, "
                "because the wheel has no native code for this GPU.",
                "Build with --gpu local added.",
            )
        )
    if versions := details.get("cudnn", {}).get("other_cudnn"):
        findings.append(
            warning(
                "cudnn-version-differs",
                f"torch was compiled against cuDNN {versions[0]}, and loads {versions[1]}.",
                "Repack with the cuDNN of the build, if you want the two to be the same.",
            )
        )
    if undeclared := details.get("self-contained", {}).get("undeclared"):
        findings.append(
            warning(
                "library-borrowed",
                "The wheel opened libraries of this machine that it does not declare.",
                "Start a container engine and run smoke again, to see whether it works without.",
                undeclared,
            )
        )
    findings += [
        warning(id, message.format(name=name, reason=each.reason), fix, error.splitlines())
        for key, (id, message, fix) in _NOT_THE_WHEELS.items()
        for name, each in results.items()
        if (error := each.details.get(key)) is not None
    ]
    if flags := details.get("cpu-without-avx", {}).get("cpu_flags"):
        findings.append(
            warning(
                "newer-cpu-needed",
                "The wheel crashes on a CPU without AVX: its build's flags ask for a newer one.",
                "If it is for other machines, build without those flags.",
                flags,
            )
        )
    return findings


def _fix(check: Check, fixes: Mapping[str, str]) -> str:
    if check.reason.startswith("pip could not install"):
        return "Read pip's error. It uses your pip configuration: its indexes and constraints."
    if check.id.startswith("cuda-") and "this machine" in check.reason:
        return "Run it on a machine with a GPU that the wheel is for, or leave out --require-gpu."
    if check.id.startswith("test-"):
        return "Read its log. The commands are those under [test] in the config."
    return fixes.get(check.id, _GENERAL_FIX)
