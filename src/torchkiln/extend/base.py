"""The torch that packages are built for: a plan's, or a finished wheel."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from packaging.version import Version

from torchkiln.builders import machine
from torchkiln.builders.table import BUILDERS
from torchkiln.catalog import build, cuda, releases
from torchkiln.inspect.wheel import inspect_wheel
from torchkiln.model.arch import Arch, merge
from torchkiln.model.config import AUTO, Config, CudaLibs
from torchkiln.model.facts import Facts, Source
from torchkiln.model.packing import Packing
from torchkiln.model.target import CPU, Target, numbers
from torchkiln.model.versions import numbered_label
from torchkiln.model.workspace import Workspace
from torchkiln.packages.torch import interface
from torchkiln.packages.torch.needs import needs_of
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.plan.preflight.run import unknown_gpus
from torchkiln.routes.base import Plan
from torchkiln.source.git import snapshot
from torchkiln.source.git.mirror import Mirror
from torchkiln.source.git.repository import Repository
from torchkiln.source.tree import tree_of_release
from torchkiln.support import events, store
from torchkiln.support.errors import Refusal, refusal


@dataclass(frozen=True)
class Base:
    # With these two, the compile route chooses the tools that torch has.
    config: Config
    facts: Facts
    # The packages' target. Its CUDA is not torch's if they are asked to be for the CPU.
    target: Target
    torch_cuda: str
    version: str
    base_version: str
    # When its commit was made, if it is no release and that is known.
    date: str | None
    # What an official package must have code for.
    cards: tuple[Arch, ...]
    # Why binaries for the official torch may not fit it.
    differs: str | None
    packing: Packing

    @property
    def release(self) -> str | None:
        return None if Version(self.base_version).is_prerelease else self.base_version


@dataclass(frozen=True)
class Survey:
    """What only a pass over the whole wheel tells."""

    cxx11_abi: bool | None
    codes: list[str]


def survey(torch: TorchWheel, workspace: Workspace) -> Survey:
    path = workspace.stage("surveys", f"wheel-{torch.identity[:16]}") / "survey.json"

    def read() -> store.Stored:
        events.step("inspect", torch.path.name)
        found = inspect_wheel(torch)
        path.write_text(json.dumps([found.cxx11_abi, found.gpu_code.own]))
        return store.Stored(path)

    return Survey(*json.loads(store.once(path.parent, read).path.read_text()))


def of_plan(config: Config, plan: Plan) -> Base:
    source, builder = plan.facts.source, plan.route.tooling.builder
    paths = [path for patch in plan.facts.patches for path in patch.paths]
    differs = _differs(
        source.release if source.official else None, plan.target, config.build.cxx11_abi
    ) or interface.change_by(paths, config.source.replace_submodules)
    has_history = source.mirror and not snapshot.holds(source.mirror)
    return Base(
        config=config.changed("build", builder=builder or config.build.builder),
        facts=plan.facts,
        target=plan.target,
        torch_cuda=plan.target.cuda,
        version=plan.version,
        base_version=plan.base_version,
        date=_date(Repository(source.mirror), source.commit)
        if source.mirror and has_history
        else None,
        cards=needs_of(config, plan.facts).asked if plan.target.has_cuda else (),
        differs=differs,
        packing=_packing(config, plan.packing.cuda_libs),
    )


def of_wheel(
    config: Config, torch: TorchWheel, flags: Collection[str], workspace: Workspace
) -> Base:
    """`flags` names those that were given."""
    target, record = _target(torch, config.matrix.cuda if "cuda" in flags else ()), torch.provenance
    if not target.has_cuda and {"arch", "gpu"} & set(flags):
        message = "GPUs or architectures were asked for, but the packages are for the CPU."
        raise refusal(
            "arch-without-cuda", message, "Give a CUDA wheel, or leave out --gpu and --arch."
        )
    # The config may be that of a whole build. What it says of torch does not apply to a given one.
    config = config.of_target(target.name)
    label = config.wheel.label or numbered_label(torch.version)
    config = config.changed("wheel", version=None, cuda_libs="bundle", label=label)
    config = config.changed("matrix", platform=target.platform)
    version = record.get("compiled_as") or torch.version.public
    commit = torch.commit or ""
    release = None if Version(version).is_prerelease else version
    source = Source("", version, commit, tree_of_release(version), release, False, None)
    found = machine.survey(config.build.cuda_home, config.build.env)
    facts = Facts(source, (), (), None, found, workspace)
    if unknown := list(unknown_gpus(config, facts)):
        raise Refusal(*unknown)
    cards = needs_of(config, facts).asked if target.has_cuda else ()
    held = survey(torch, workspace)
    if target.has_cuda and not cards:
        own = merge(map(Arch.parse, held.codes))
        config = config.changed("build", arch=own)
        official = cuda.official_arch(version, target.cuda, target.platform)
        # Official binaries go with the official package, whatever the catalog says of either.
        is_official = torch.keeps_official_binaries or not record.get("route")
        cards = () if is_official and set(own) >= set(official) else own
    if config.build.builder == AUTO and record.get("builder") in BUILDERS:
        config = config.changed("build", builder=record["builder"])
    is_released = not record.get("route") or releases.release_at(commit) == release
    differs = _differs(
        release if is_released else None, torch.target, held.cxx11_abi
    ) or interface.recorded_change(record)
    return Base(
        config=config.changed("build", cxx11_abi=held.cxx11_abi),
        facts=facts,
        target=target,
        torch_cuda=torch.target.cuda,
        version=str(torch.version),
        base_version=version,
        date=None if release else _date_of_wheel(version, commit, workspace),
        cards=cards,
        differs=differs,
        packing=_packing(config, record.get("cuda_libs")),
    )


def _target(torch: TorchWheel, cudas: tuple[str, ...]) -> Target:
    own = torch.target
    if len(cudas) > 1:
        raise refusal("flags-conflict", "extend takes one --cuda.", "Run it once for each.")
    asked = cudas[0] if cudas else own.cuda
    if asked != CPU and numbers(asked)[:1] != numbers(own.cuda)[:1]:
        raise refusal(
            "package-incompatible",
            f"{torch.path.name} is for {own.variant}, and cannot load a package for CUDA {asked}.",
            "Leave out --cuda. It can name cpu, or a toolkit of torch's major version.",
        )
    return replace(own, cuda=asked)


def _differs(release: str | None, target: Target, cxx11_abi: bool | None) -> str | None:
    if not release:
        return "torch is not one of PyTorch's releases"
    if cxx11_abi not in (None, build.has_cxx11_abi(release, target.cuda, target.platform)):
        return "torch has the other C++ ABI"
    return None


def _packing(config: Config, cuda_libs: object) -> Packing:
    """What torch brings along is never bundled, so `pip` and `static` change nothing."""
    mode: CudaLibs = "system" if cuda_libs == "system" else "bundle"
    return Packing(mode, config.wheel.exclude, config.wheel.glibc)


def _date(git: Repository, commit: str) -> str:
    return git("log", "-1", "--format=%cI", commit, "--")


def _date_of_wheel(version: str, commit: str, workspace: Workspace) -> str | None:
    """A nightly has it in its version. Otherwise an earlier build's clone may know."""
    if nightly := re.search(r"\.dev(20\d\d)(\d\d)(\d\d)$", version):
        return "{}-{}-{}T08:00:00+00:00".format(*nightly.groups())
    mirror = Mirror(workspace.mirrors, releases.upstream())
    is_known = re.fullmatch(r"[0-9a-f]{40}", commit) and mirror.has(commit)
    return _date(mirror.git, commit) if is_known else None
