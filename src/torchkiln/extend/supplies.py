"""What packages take from the network. `fetch` gathers it, and --offline checks a folder for it."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchkiln.builders import wheelhouse
from torchkiln.builders.wheelhouse import Supply
from torchkiln.catalog.build import numpy_requirement
from torchkiln.extend.plan import PackagePlan
from torchkiln.extend.run import Job, job_of, working_on
from torchkiln.model.results import Finding
from torchkiln.model.workspace import Workspace
from torchkiln.packages.stubs import stub_torch
from torchkiln.source.git import carried
from torchkiln.support import files, offline, offline_items
from torchkiln.support.offline_items import Item


def to_gather(folder: offline.Folder, plans: Sequence[PackagePlan]) -> list[Supply]:
    """Also gets their sources: a patch that does not fit should show while there is a network."""
    supplies: list[Supply] = []
    for job in map(job_of, plans):
        source, tools = job.plan.origin.facts.source, job.plan.tools
        with working_on(job.plan):
            job.work.get_source()
        supplies += _supplies(folder, job, plans, will_smoke=True)
        build = offline.Build(
            source=carried.source_name(source.url),
            ref=source.ref,
            target=job.plan.base.target.name,
            route=job.plan.route if tools else "download",
            builder=tools.recipe.builder.name if tools else None,
        )
        if build not in folder.manifest.builds:
            folder.manifest.builds.append(build)
    return supplies


def lacking(
    folder: offline.Folder, plans: Sequence[PackagePlan], will_smoke: bool
) -> list[Finding]:
    wanted = [
        each for job in map(job_of, plans) for each in _supplies(folder, job, plans, will_smoke)
    ]
    absent = [each.item.description for each in wanted if not folder.find(each.item)]
    return [folder.lacks(absent)] if absent else []


def _supplies(
    folder: offline.Folder, job: Job, plans: Sequence[PackagePlan], will_smoke: bool
) -> Iterator[Supply]:
    base, source = job.plan.base, job.plan.origin.facts.source
    yield from job.work.supplies(folder)
    if will_smoke and not base.facts.is_foreign(base.target):
        item = offline_items.package_requires(
            job.plan.name, source.ref, base.base_version, base.target.name
        )
        built = {"torch", *(plan.name for plan in plans)}
        yield Supply(item, partial(_gather_requirements, folder, item, job, built))


def _gather_requirements(
    folder: offline.Folder, item: Item, job: Job, built: set[str], empty: Workspace
) -> None:
    base, origin = job.plan.base, job.plan.origin
    requires = [
        r for r in job.work.requires() if canonicalize_name(Requirement(r).name) not in built
    ]
    if origin.package.companion and origin.version:
        requires += origin.package.companion.unstated_requires(origin.version)
    python = wheelhouse.target_python(folder, base.target.python, empty)
    with files.scratch(empty.scratch) as scratch:
        torch = stub_torch(scratch, base.version, base.target)
        wanted: list[str | Path] = [torch, *requires, numpy_requirement(base.base_version)]
        fill = partial(wheelhouse.run_pip, python, wanted)
        wheelhouse.gather(folder, item, fill, without=torch.name)
