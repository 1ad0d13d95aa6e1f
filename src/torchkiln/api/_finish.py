"""The steps that every route ends in: repack, smoke and delivery. Each is done once."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from pathlib import Path

from torchkiln.catalog.build import numpy_requirement
from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.results import Artifact, Check, finding_of
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.repack.wheel import Stamp, repack_wheel
from torchkiln.routes import provenance
from torchkiln.routes.base import Plan
from torchkiln.routes.work import Work
from torchkiln.smoke import without_avx
from torchkiln.smoke.isolation import has_engine
from torchkiln.smoke.probing import probe_files
from torchkiln.smoke.run import CHECKS, SmokeOptions, smoke
from torchkiln.support import events, store
from torchkiln.support.delivery import Delivery, deliver, not_delivered, unverified
from torchkiln.support.errors import Failure
from torchkiln.workspace import patch_names


@dataclass(frozen=True)
class Delivered:
    wheel: Artifact
    checks: tuple[Check, ...]
    # The requirement on the NumPy that it works with.
    numpy: str


class ChecksFailed(Failure):
    checks: Sequence[Check] = ()


def finish(delivery: Delivery, plan: Plan, work: Work, key: str) -> Delivered:
    wheel = repacked(plan, work, key)
    checks = _smoked(wheel, plan, work, delivery) if delivery.smoke else _untested(wheel)
    patch_names.remember(plan.facts.patches, plan.facts.workspace)
    path = deliver(wheel.path, delivery.out)
    return Delivered(
        replace(wheel, path=path),
        tuple(replace(check, wheel=str(path)) for check in checks),
        numpy_requirement(plan.base_version),
    )


def repacked(plan: Plan, work: Work, key: str) -> Artifact:
    """The finished wheel, in the workspace."""
    inputs = [key, plan.version, plan.build_tag, plan.packing.key, metadata.version("torchkiln")]
    folder = plan.facts.workspace.stage("wheels", fingerprint(inputs, provenance.of_plan(plan)))

    def repack() -> store.Stored:
        raw = work.run()
        mode = f", with --cuda-libs {plan.packing.cuda_libs}" if plan.target.has_cuda else ""
        events.step("repack", f"{plan.version}{mode}")
        stamp = Stamp(
            plan.version,
            None,
            plan.build_tag,
            raw.commit,
            raw.provenance,
            raw.linked,
            licences=raw.licences,
        )
        made = repack_wheel(raw.wheel, raw.search, plan.packing, stamp, folder, raw.overlay)
        notes = {"findings": list(map(asdict, made.findings))}
        return store.Stored(made.artifact.path, made.artifact.sha256, notes, made.inputs)

    stored = store.once(folder, repack)
    events.report(*map(finding_of, stored.notes["findings"]))
    target = plan.target
    return Artifact(stored.path, "wheel", target.name, target.platform, plan.version, stored.sha256)


def left_to_system(plan: Plan, work: Work) -> tuple[Path, ...]:
    """The folders in which smoke finds what the wheel leaves out."""
    leaves_out = plan.packing.cuda_libs == "system" or plan.packing.exclude
    return tuple(work.library_folders()) if leaves_out else ()


def _smoked(wheel: Artifact, plan: Plan, work: Work, delivery: Delivery) -> list[Check]:
    """Only a pass is remembered: a failure may be the machine's, and is tried again."""
    folders = left_to_system(plan, work)
    workspace, gpus = plan.facts.workspace, plan.facts.machine.gpus
    options = SmokeOptions(plan.arch, delivery.require_gpu, gpus, folders, plan.tests.image)
    variables = [os.environ.get(name) for name in ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")]
    tools = [has_engine(options.image), without_avx.find_qemu()]
    key = fingerprint(wheel.sha256, probe_files(), options, variables, tools)
    path = workspace.stage("smoke", key) / "report.json"

    def run() -> store.Stored:
        tested = smoke(TorchWheel(wheel.path), options, workspace)
        if tested.has_failed:
            problem = ChecksFailed(*tested.findings, not_delivered(wheel.path))
            problem.checks = tested.checks
            raise problem
        path.write_text(json.dumps(asdict(tested), indent=1))
        return store.Stored(path)

    report = json.loads(store.once(path.parent, run).path.read_text())
    events.report(*map(finding_of, report["findings"]))
    return [Check(**row) for row in report["checks"]]


def _untested(wheel: Artifact) -> list[Check]:
    events.report(unverified(wheel.path, "smoke --wheel on it"))
    return [Check(name, "skipped", "smoke was not run", wheel.target, "") for name in CHECKS]
