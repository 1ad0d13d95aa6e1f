"""Makes the packages of one torch wheel: repack, smoke and delivery. A failure stops no other."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from pathlib import Path

from torchkiln.diagnose.findings import with_causes
from torchkiln.extend.base import survey
from torchkiln.extend.compile import CompileWork
from torchkiln.extend.official import OfficialWork
from torchkiln.extend.origin import about, naming
from torchkiln.extend.plan import PackagePlan, admits
from torchkiln.extend.work import Work
from torchkiln.inspect.wheel import inspect_wheel
from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.results import Artifact, Check, Finding, finding_of, warning
from torchkiln.model.target import CPU
from torchkiln.model.versions import exact_pin
from torchkiln.packages.torch import interface
from torchkiln.packages.torch.package import TORCH
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.packages.wheel import PackageWheel, is_torch, reading_wheels
from torchkiln.repack.wheel import Stamp, repack_wheel
from torchkiln.smoke import packages as smoking
from torchkiln.smoke.isolation import has_engine
from torchkiln.smoke.probing import probe_files
from torchkiln.smoke.results import CheckResult, as_checks
from torchkiln.smoke.run import SmokeOptions, SmokeResult
from torchkiln.support import events, files, store
from torchkiln.support.delivery import Delivery, deliver, not_delivered, unverified
from torchkiln.support.errors import Failure, KilnError, failure
from torchkiln.workspace import patch_names


@dataclass(frozen=True)
class Made:
    plan: PackagePlan
    # None if it failed.
    wheel: Artifact | None
    checks: tuple[Check, ...] = ()


@dataclass(frozen=True)
class Job:
    plan: PackagePlan
    work: Work


def job_of(plan: PackagePlan) -> Job:
    return Job(plan, CompileWork(plan) if plan.tools else OfficialWork(plan))


@contextmanager
def working_on(plan: PackagePlan) -> Iterator[None]:
    root = plan.base.facts.workspace.root
    with (
        events.concerning(plan.base.target.name),
        about(plan.name),
        files.noting_a_full_disk(root),
        reading_wheels(),
    ):
        yield


def prepare(plans: Sequence[PackagePlan]) -> list[Job]:
    """Whatever can refuse a package does so here, before torch is compiled."""
    jobs = list(map(job_of, plans))
    for job in jobs:
        with working_on(job.plan):
            job.work.get_source()
    for job in jobs:
        with working_on(job.plan):
            job.work.prepare()
    return jobs


def make(
    jobs: Sequence[Job], torch: TorchWheel, delivery: Delivery, folders: Sequence[Path] = ()
) -> Iterator[Made]:
    """Reports each failure, and raises none. `folders` has what torch leaves to the system."""
    built: list[tuple[Job, Artifact]] = []
    for job in jobs:
        try:
            with working_on(job.plan):
                built.append((job, _repacked(job, torch)))
        except KilnError as problem:
            _report(job, problem.findings)
            yield Made(job.plan, None)
    if not built:
        return
    try:
        with events.concerning(built[0][0].plan.base.target.name), reading_wheels():
            checks = (
                _smoked(built, torch, delivery, folders) if delivery.smoke else _untested(built)
            )
    except KilnError as problem:
        _report(built[0][0], problem.findings)
        yield from (Made(job.plan, None) for job, _ in built)
        return
    for job, wheel in built:
        own = [check for check in checks if check.wheel == str(wheel.path)]
        if any(check.status == "failed" for check in own):
            _report(job, [not_delivered(wheel.path)])
            yield Made(job.plan, None, tuple(own))
            continue
        facts = job.plan.origin.facts
        patch_names.remember(facts.patches, facts.workspace)
        path = deliver(wheel.path, delivery.out)
        yield Made(
            job.plan, replace(wheel, path=path), tuple(replace(c, wheel=str(path)) for c in own)
        )


def _report(job: Job, findings: Sequence[Finding]) -> None:
    with events.concerning(job.plan.base.target.name):
        events.report(*with_causes(findings))


def _repacked(job: Job, torch: TorchWheel) -> Artifact:
    """The finished wheel, in the workspace."""
    plan, base = job.plan, job.plan.base
    workspace = base.facts.workspace
    record: dict[str, object] = {
        "route": plan.route,
        "arch": list(map(str, plan.arch)),
        "torch": {
            "version": str(torch.version),
            "commit": torch.commit,
            "cxx11_abi": survey(torch, workspace).cxx11_abi,
            "headers": interface.headers_of(torch),
        },
    }
    if base.target.has_cuda:
        record["gpu_code"] = plan.has_kernels
    inputs = [job.work.key(torch), torch.identity, plan.version_of("0"), base.packing.key, record]
    folder = workspace.stage("wheels", fingerprint(inputs, metadata.version("torchkiln")))

    def repack() -> store.Stored:
        raw = job.work.run(torch)
        version = plan.version_of(raw.wheel.version.public)
        events.step("repack", f"{raw.wheel.name} {version}")
        requires, findings = _requirements(plan, raw.wheel, torch)
        commit = plan.origin.facts.source.commit if plan.tools else None
        stamp = Stamp(version, commit=commit, provenance=raw.provenance | record, requires=requires)
        made = repack_wheel(raw.wheel, raw.search, base.packing, stamp, folder, raw.overlay)
        findings += [*made.findings, *_examined(plan, PackageWheel(made.artifact.path))]
        notes: dict[str, object] = {"findings": list(map(asdict, findings))}
        notes |= {"version": version, "package": made.artifact.package}
        return store.Stored(made.artifact.path, made.artifact.sha256, notes, made.inputs)

    stored = store.once(folder, repack)
    events.report(*(naming(plan.name, finding_of(row)) for row in stored.notes["findings"]))
    target, version, name = base.target, stored.notes["version"], stored.notes["package"]
    return Artifact(
        stored.path, "wheel", target.name, target.platform, version, stored.sha256, name
    )


def _requirements(
    plan: PackagePlan, raw: PackageWheel, torch: TorchWheel
) -> tuple[tuple[str, ...], list[Finding]]:
    """An official wheel fits each torch that its own pin admits, if that names any version.
    Ours fits the one."""
    lines = dict(zip(raw.metadata.get("requires_dist", []), raw.requires, strict=True))
    pins = raw.torch_pins
    is_pinned = plan.origin.is_pure or any(pin.specifier for pin in pins)
    is_admitted = pins and all(pin.specifier.contains(torch.version, True) for pin in pins)
    keeps_pin = not plan.tools and is_pinned and is_admitted
    requires = [line for line, each in lines.items() if keeps_pin or not is_torch(each)]
    if not keeps_pin:
        requires.append(exact_pin(TORCH.name, torch.version))
    if companion := raw.package.companion:
        requires += companion.unstated_requires(raw.version.public)
    findings = [
        warning(
            "package-incompatible",
            f"It says that it requires {pin}, and was compiled for torch {torch.version}.",
            "Run its own tests before you rely on it.",
        )
        for pin in pins
        if plan.tools and not admits(pin, plan.base.base_version)
    ]
    return tuple(requires), findings


def _examined(plan: PackagePlan, wheel: PackageWheel) -> list[Finding]:
    """It fails for its GPU code even with --no-smoke, since that needs no run."""
    found, companion = inspect_wheel(wheel), wheel.package.companion
    if plan.has_kernels and not found.gpu_code.own:
        raise failure(
            "package-without-gpu-code",
            f"The target is {plan.base.target.name} and its source has GPU code, but the wheel "
            "has none.",
            "Its setup.py may look for a GPU, or for another variable than FORCE_CUDA: set that "
            'one in its `env`, or patch it. If you want no GPU code, set FORCE_CUDA = "0" there.',
        )
    checks = as_checks({"arch-list": smoking.arch_list(wheel, found.gpu_code)}, wheel)
    if failed := smoking.failures(wheel, checks):
        raise Failure(*failed)
    linked = [library.name for library in found.libraries]
    target = found.target if plan.has_kernels else replace(found.target, cuda=CPU)
    lacks = plan.tools and companion and companion.lacks(wheel.version.public, target, linked)
    return (
        [warning("feature-unavailable", f"Unlike the official wheel, it cannot {lacks}.")]
        if lacks
        else []
    )


def _smoked(
    built: Sequence[tuple[Job, Artifact]],
    torch: TorchWheel,
    delivery: Delivery,
    folders: Sequence[Path],
) -> Sequence[Check]:
    """Only a pass is remembered: a failure may be the machine's, and is tried again."""
    base = built[0][0].plan.base
    workspace, image = base.facts.workspace, base.config.test.image
    if base.packing.cuda_libs == "system" or base.packing.exclude:
        folders = [*folders, *(folder for job, _ in built for folder in job.work.library_folders())]
    options = SmokeOptions((), delivery.require_gpu, base.facts.machine.gpus, tuple(folders), image)
    variables = [os.environ.get(name) for name in ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")]
    wheels = [(wheel.path, wheel.sha256) for _, wheel in built]
    key = fingerprint(torch.identity, wheels, probe_files(), options, variables, has_engine(image))
    path = workspace.stage("smoke", key) / "report.json"

    def keep(tested: SmokeResult) -> store.Stored:
        path.write_text(json.dumps(asdict(tested), indent=1))
        return store.Stored(path)

    if not store.find(path.parent):
        tested = smoking.smoke(
            torch, [PackageWheel(each) for each, _ in wheels], options, workspace
        )
        if tested.has_failed:
            events.report(*with_causes(tested.findings))
            return tested.checks
        store.once(path.parent, lambda: keep(tested))
    report = json.loads(path.read_text())
    events.report(*map(finding_of, report["findings"]))
    return [Check(**row) for row in report["checks"]]


def _untested(built: Sequence[tuple[Job, Artifact]]) -> Sequence[Check]:
    checks: list[Check] = []
    for _, made in built:
        wheel = PackageWheel(made.path)
        events.report(unverified(made.path, "validate on its folder"))
        not_run = dict.fromkeys(
            smoking.check_ids(wheel), CheckResult("skipped", "smoke was not run")
        )
        checks += [replace(check, target=made.target) for check in as_checks(not_run, wheel)]
    return checks
