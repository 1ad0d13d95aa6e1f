"""`edit`, `save` and `rebase`: a patch series as commits."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, Unpack

from torchkiln.api._arguments import PathLike, Settings, as_flags, path, several, using_workspace
from torchkiln.api._planning import config_of
from torchkiln.api._task import OMIT_IF_NONE, Result, fail_on_errors, task
from torchkiln.catalog import releases
from torchkiln.config.load import patch_folder
from torchkiln.facts.resolve import resolve
from torchkiln.model.config import AUTO, Config
from torchkiln.model.facts import Facts
from torchkiln.model.target import CPU, Target
from torchkiln.model.values import is_url
from torchkiln.model.workspace import Workspace
from torchkiln.packages.download import Downloads
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.packages.wheel import reading_wheels
from torchkiln.routes.table import ROUTES
from torchkiln.source.git.origin import has_history
from torchkiln.source.git.repository import Repository
from torchkiln.source.series import edit as editing
from torchkiln.source.series import rebase as rebasing
from torchkiln.source.series import record
from torchkiln.source.series import save as saving
from torchkiln.source.series.commits import Base, source_base, wheel_base
from torchkiln.source.series.folder import require_free
from torchkiln.source.series.rebase import RebasedPatch
from torchkiln.source.series.record import Origin
from torchkiln.source.series.save import Saved, SavedPatch
from torchkiln.support import events, files
from torchkiln.support.errors import refusal
from torchkiln.support.events import Listener
from torchkiln.support.secrets import without_credentials

_CHECKOUT = "checkout"
_TARGET_FLAGS = ("config", "python", "cuda", "platform")
_USE_THE_SOURCE = "Leave out --route graft and the wheels, to work on the source."


@dataclass(frozen=True)
class SeriesDetails:
    facts: Facts
    origin: Origin
    folder: Path


@dataclass(frozen=True)
class EditResult(Result):
    checkout: Path
    details: SeriesDetails = field(repr=False, compare=False)


@dataclass(frozen=True)
class SaveResult(Result):
    patches: tuple[SavedPatch, ...]
    details: Saved = field(repr=False, compare=False)


@dataclass(frozen=True)
class RebaseResult(Result):
    patches: tuple[RebasedPatch, ...]
    # Only after a conflict.
    checkout: Path | None = field(metadata=OMIT_IF_NONE)
    details: SeriesDetails = field(repr=False, compare=False)


@task
def edit(*, out: PathLike = _CHECKOUT, **settings: Unpack[Settings]) -> EditResult:
    """Makes a git checkout in `out`: the base, then one commit for each patch."""
    checkout = path(out)
    editing.require_empty(checkout)
    with using_workspace("edit", settings.get("offline")) as workspace, _git(workspace) as git:
        config = _config(settings)
        is_wheel = _asks_for_wheel(config)
        facts = resolve(config, workspace, must_clone=not is_wheel)
        base = _base(git, config, facts, _origin(config, facts, is_wheel, settings), only=None)
        events.step("edit", f"checking out {checkout}")
        folder = _folder_of(config, facts)
        editing.edit(git, base, facts.patches, checkout, folder)
    return EditResult(checkout, SeriesDetails(facts, base.origin, folder))


@task
def save(
    *, source: PathLike | None = None, out: PathLike | None = None, progress: Listener | None = None
) -> SaveResult:
    """Writes a checkout's commits, and its uncommitted work, as a numbered patch folder."""
    checkout = path(source) if source else record.around(Path.cwd()) or path(_CHECKOUT)
    with using_workspace("save") as workspace, _git(workspace) as git:
        saved = saving.save(git, checkout, path(out) if out else None)
    return SaveResult(saved.patches, saved)


@task
def rebase(
    *,
    onto: str | None = None,
    onto_wheel: PathLike | None = None,
    out: PathLike | None = None,
    **settings: Unpack[Settings],
) -> RebaseResult:
    """Carries the patches to another ref, and writes them to a new folder."""
    if not onto and not onto_wheel:
        fix = "For example: torchkiln rebase --commit v2.0.0 --onto v2.1.0"
        raise refusal("usage", "rebase needs --onto REF or --onto-wheel FILE.", fix)
    with using_workspace("rebase", settings.get("offline")) as workspace, _git(workspace) as git:
        config = _config(settings)
        is_wheel = bool(onto_wheel) or _asks_for_wheel(config)
        wheel = path(onto_wheel) if onto_wheel else None
        new_config = _moved(config, onto, wheel)
        folder = path(out) if out else patch_folder(new_config.source.commit or "", Path.cwd())
        _require_other_folder(config, folder)
        facts = resolve(config, workspace, must_clone=not is_wheel)
        if not facts.patches:
            fix = "Name them with --patch, and the commit that they are for with --commit."
            raise refusal("patch-missing", "There are no patches to rebase.", fix)
        if not has_history(facts.source.url):
            message = f"{facts.source.url} has no git history, so it has no other ref to move to."
            fix = "Leave out the source, and name the release that it is with --commit."
            raise refusal("commit-unknown", message, fix)
        paths = [name for patch in facts.patches for name in patch.paths]
        new_facts = resolve(new_config, workspace, must_clone=not is_wheel)
        if not is_wheel:
            rebasing.require_related(git, facts.source, new_facts.source)
        old = _base(git, config, facts, _origin(config, facts, is_wheel, settings), paths)
        origin = _origin(new_config, new_facts, is_wheel, settings)
        new = _base(git, new_config, replace(new_facts, patches=facts.patches), origin, paths)
        events.step("rebase", f"from {old.origin.ref} to {new.origin.ref}")
        rebased = rebasing.rebase(git, old, new, facts.patches, folder, workspace)
    result = RebaseResult(rebased.patches, rebased.checkout, SeriesDetails(facts, origin, folder))
    return fail_on_errors(result, [rebased.conflict] if rebased.conflict else [])


@contextmanager
def _git(workspace: Workspace) -> Iterator[Repository]:
    with files.scratch(workspace.scratch) as scratch, reading_wheels():
        yield Repository(scratch).prepare()


def _config(settings: Mapping[str, Any]) -> Config:
    """A base wheel alone says which release is meant."""
    config = config_of(settings)
    if config.build.base_wheel and not (config.source.commit or config.source.url):
        return config_of({**settings, "commit": _tag_of(config.build.base_wheel)})
    return config


def _moved(config: Config, onto: str | None, wheel: Path | None) -> Config:
    if not onto:
        assert wheel
        onto = _tag_of(wheel)
    elif onto.startswith("-"):
        raise refusal("config-invalid", f"--onto {onto} is no ref.", "Give a tag, branch or hash.")
    moved = config.changed("source", commit=onto, patches=(), picks=(), dirty=False)
    return moved.changed("build", base_wheel=wheel)


def _tag_of(wheel: Path) -> str:
    return releases.tag(TorchWheel(wheel).version.public)


def _asks_for_wheel(config: Config) -> bool:
    if config.build.route == AUTO:
        return bool(config.build.base_wheel)
    return not ROUTES[config.build.route].needs_clone


def _require_other_folder(config: Config, folder: Path) -> None:
    for location in config.source.patches or ():
        if folder.resolve() in (location.resolve(), location.resolve().parent):
            message = f"{folder} holds the patches to rebase, and those are never overwritten."
            raise refusal("out-occupied", message, "Name a new folder with --out.")
    require_free(folder)


def _folder_of(config: Config, facts: Facts) -> Path:
    """Where the patches came from, or else where a build of this ref looks for them."""
    locations = config.source.patches or ()
    # With a checkout as the source, its own changes come as a folder in the workspace.
    own = [each for each in locations if not each.is_relative_to(facts.workspace.root)]
    if len(own) == 1 and own[0].is_dir():
        return own[0]
    return patch_folder(facts.source.ref, Path.cwd())


def _origin(config: Config, facts: Facts, is_wheel: bool, settings: Mapping[str, Any]) -> Origin:
    given = as_flags(settings)
    source, url = facts.source, config.source.url
    commit = source.commit if source.mirror else source.ref
    return Origin(
        ref=source.ref,
        url=without_credentials(url) if url and is_url(url) else url,
        commit=commit if has_history(source.url) else None,
        base_wheel=config.build.base_wheel if is_wheel else None,
        is_wheel=is_wheel,
        flags=tuple(
            f"--{name}={value}" for name in _TARGET_FLAGS for value in several(given.get(name, []))
        ),
    )


def _base(
    git: Repository, config: Config, facts: Facts, origin: Origin, only: list[str] | None
) -> Base:
    if origin.is_wheel:
        return wheel_base(git, origin, TorchWheel(_official_wheel(config, facts)), facts.patches)
    return source_base(git, origin, facts, config.source.skip_submodules, only)


def _official_wheel(config: Config, facts: Facts) -> Path:
    source, given = facts.source, facts.base_wheel
    if not source.release or not source.official:
        message = f"{source.ref} is not a release of PyTorch's, so it has no official wheel."
        raise refusal("graft-impossible", message, _USE_THE_SOURCE)
    if given:
        if given.release != source.release:
            message = f"{given.path.name} is torch {given.version}, and not {source.release}."
            fix = "Give the wheel of that release, or name this wheel's release as the ref."
            raise refusal("base-wheel-mismatch", message, fix)
        return given.path
    # All wheels of a release have the same Python files. The first is the one that a build takes.
    series, platform = releases.series_of(source.release), config.matrix.platform
    cudas = [*config.matrix.cuda, series.cudas[0], CPU]
    candidates = [
        Target(python, cuda, platform or facts.machine.platform)
        for cuda, python in product(cudas, [*config.matrix.python, series.default_python])
    ]
    official = [each for each in candidates if releases.has_official_wheel(source.release, each)]
    if not official:
        message = f"There is no official {source.release} wheel for {candidates[0].platform}."
        raise refusal("graft-impossible", message, _USE_THE_SOURCE)
    downloads = Downloads(facts.workspace.downloads)
    at_hand = [each for each in official if downloads.has_official(source.release, each)]
    return downloads.official(source.release, (at_hand or official)[0])
