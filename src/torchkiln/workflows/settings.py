"""Reads the config: a TOML file, with the flags laid over it."""

import fnmatch
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import platformdirs
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from torchkiln.model.config import Config, Replacement, Section, Settings, is_on, users_path
from torchkiln.model.results import Finding, error, warning
from torchkiln.model.target import CPU, variant
from torchkiln.model.workspace import Workspace
from torchkiln.support import events, files
from torchkiln.support.errors import Refusal, did_you_mean, refusal

Table = dict[str, Any]
Key = tuple[str, str]
_S = TypeVar("_S", bound=Settings)

FLAG_KEYS: dict[str, Key] = {
    "commit": ("source", "commit"),
    "source": ("source", "url"),
    "patch": ("source", "patches"),
    "pick": ("source", "picks"),
    "python": ("matrix", "python"),
    "cuda": ("matrix", "cuda"),
    "platform": ("matrix", "platform"),
    "arch": ("build", "arch"),
    "gpu": ("build", "gpus"),
    "builder": ("build", "builder"),
    "image": ("build", "image"),
    "cuda-home": ("build", "cuda-home"),
    "route": ("build", "route"),
    "base-wheel": ("build", "base-wheel"),
    "env": ("build", "env"),
    "jobs": ("build", "jobs"),
    "cuda-libs": ("wheel", "cuda-libs"),
    "label": ("wheel", "label"),
    "wheel-version": ("wheel", "version"),
}
# Variables that say what a setting says. They are read as that setting.
_VARIABLE_KEYS: dict[str, Key] = {
    "TORCH_CUDA_ARCH_LIST": ("build", "arch"),
    "MAX_JOBS": ("build", "jobs"),
    "CUDA_HOME": ("build", "cuda-home"),
    "_GLIBCXX_USE_CXX11_ABI": ("build", "cxx11-abi"),
    "PYTORCH_BUILD_VERSION": ("wheel", "version"),
}
_CACHE_VARIABLES = {"remote": "TORCHKILN_CACHE", "farm": "TORCHKILN_FARM"}
_LARGEST_CONFIG = 1 << 20


def workspace() -> Workspace:
    home = os.environ.get("TORCHKILN_HOME") or platformdirs.user_cache_dir("torchkiln")
    return Workspace(users_path(home, Path.cwd()))


def project_folder(here: Path) -> Path:
    """Where configs/ and patches/ are: here, or in the nearest project above."""
    for folder in (here, *here.parents):
        is_project = folder == here or any(
            (folder / f).exists() for f in ("tasks.py", "noxfile.py")
        )
        if is_project and any((folder / name).is_dir() for name in ("configs", "patches")):
            return folder
    return here


def load_config(flags: Mapping[str, Any], here: Path) -> Config:
    """`flags` has those that were given, by their names without dashes in front."""
    project = project_folder(here)
    path = _config_file(flags.get("config", os.environ.get("TORCHKILN_CONFIG")), here, project)
    config = (
        _validate(_read(path), path.parent, lambda key: _in_file(path, key)) if path else Config()
    )
    if "source" in flags:
        # The file's commit belongs to the file's source.
        config = config.changed("source", commit=None)
    given = _validate(_as_table(flags), here, _as_flag)
    if given.matrix.cuda == (CPU,) and CPU in config.matrix.cuda:
        # One cell of the file's matrix, as a Nox session asks for. The cards are for the others.
        config = config.without_gpus()
    _report_unmatched(config, given)
    config = _overlaid(config, given)
    source = config.source
    if source.patches is None and source.commit and ".." not in source.commit:
        folder = project / "patches" / source.commit.lstrip("/")
        config = config.changed("source", patches=(folder,) if folder.is_dir() else ())
    return config


def config_of_flags(flags: Mapping[str, Any], here: Path) -> Config:
    """For tasks that work on a given wheel, and that a default config says nothing about."""
    return (
        load_config(flags, here)
        if "config" in flags
        else _validate(_as_table(flags), here, _as_flag)
    )


def _report_unmatched(config: Config, flags: Config) -> None:
    pythons, cudas = config.matrix.python, config.matrix.cuda
    if not (pythons and cudas):
        return
    cells = product({*pythons, *flags.matrix.python}, {*cudas, *flags.matrix.cuda})
    names = sorted(f"{python}-{variant(cuda)}" for python, cuda in cells)
    for pattern in (*config.matrix.exclude, *config.target):
        if not fnmatch.filter(names, pattern):
            message = f"{pattern} in the config names no target of the matrix, and has no effect."
            events.report(warning("target-unmatched", message, "Correct or remove it.", names))


def _config_file(name: str | None, here: Path, project: Path) -> Path | None:
    configs = project / "configs"
    if name is None:
        return next(configs.glob("default.toml"), None)
    for path in (users_path(name, here), configs / name, configs / f"{name}.toml"):
        if path.is_file():
            return path.resolve()
    known = sorted(path.stem for path in configs.glob("*.toml"))
    raise refusal(
        "config-missing",
        f"There is no config {name!r}.",
        did_you_mean(name, known) + f"Give a file, or the name of one in {configs}.",
        known,
    )


def _read(path: Path) -> Table:
    text = ""
    try:
        if path.stat().st_size > _LARGEST_CONFIG:
            raise ValueError(f"it is larger than {_LARGEST_CONFIG >> 20} MiB")
        text = files.read_text(path)
        return tomllib.loads(text)
    except (ValueError, RecursionError) as problem:
        number = re.search(r"line (\d+)", str(problem))
        lines = text.splitlines()[int(number[1]) - 1 :][:1] if number else []
        fix = "Mend that line: text goes in straight quotes, and lists in square brackets."
        if re.search("[\u2018\u2019\u201c\u201d]", "".join(lines)):
            fix = "That line has curly quotes; type straight ones."
        raise refusal("config-invalid", f"{path} is not TOML: {problem}.", fix, lines) from None


def _as_table(flags: Mapping[str, Any]) -> Table:
    # In the environment, a token stays out of the repository and off the command line.
    shared = {key: os.environ.get(name) for key, name in _CACHE_VARIABLES.items()}
    table: Table = {"cache": {key: text for key, text in shared.items() if text}}
    for flag, (section, key) in FLAG_KEYS.items():
        if flag in flags:
            table.setdefault(section, {})[key] = (
                _variables(flags[flag]) if flag == "env" else flags[flag]
            )
    return table


def _variables(assignments: list[str]) -> dict[str, str]:
    for text in assignments:
        if "=" not in text:
            raise refusal(
                "config-invalid", f"--env {text} has no value.", "Write --env NAME=VALUE."
            )
    return dict(text.partition("=")[::2] for text in assignments)


def _in_file(path: Path, key: tuple[str, ...]) -> str:
    if key[0] == "target" and key[1:]:
        key = (f'target."{key[1]}"', *key[2:])
    return f"{path}: [{key[0]}] {'.'.join(key[1:])}" if key[1:] else f"{path}: {key[0]}"


def _as_flag(key: tuple[str, ...]) -> str:
    if key[0] == "cache":
        return _CACHE_VARIABLES[key[1]]
    flags = [flag for flag, place in FLAG_KEYS.items() if place == key[:2]]
    return " ".join([f"--{flags[0]}" if flags else "--env", *key[2:]])


def _validate(table: Table, base: Path, describe: Callable[[tuple[str, ...]], str]) -> Config:
    def parse(data: Table) -> Config:
        try:
            return Config.model_validate(data, context={"base": base})
        except ValidationError as problems:
            raise Refusal(*(_finding(each, describe) for each in problems.errors())) from None

    def with_variables_read(settings: _S, *place: str) -> _S:
        env = dict(settings.build.env)
        for name, (section, key) in _VARIABLE_KEYS.items():
            if name in env:
                field = key.replace("-", "_")
                value = getattr(getattr(parse({section: {key: env.pop(name)}}), section), field)
                stated = getattr(settings, section)
                if field in stated.model_fields_set and getattr(stated, field) != value:
                    raise _contradiction(name, describe((*place, section, key)))
                if field == "arch" and stated.gpus:
                    raise _contradiction(name, describe((*place, section, "gpus")))
                settings = settings.changed(section, **{field: value})
        return settings.changed("build", env=env)

    config = with_variables_read(parse(table))
    if not is_on(config.build.env.get("USE_CUDA", "1")) and not config.matrix.cuda:
        config = config.changed("matrix", cuda=(CPU,))
    tables = {key: with_variables_read(each, "target", key) for key, each in config.target.items()}
    return config.model_copy(update={"target": tables})


def _contradiction(name: str, setting: str) -> Refusal:
    return refusal("env-contradiction", f"{name} contradicts {setting}.", "Give only one of them.")


def _finding(problem: ErrorDetails, describe: Callable[[tuple[str, ...]], str]) -> Finding:
    key = tuple(part for part in problem["loc"] if isinstance(part, str) and part != "[key]")
    if problem["type"] != "extra_forbidden":
        reason = problem["msg"].removeprefix("Value error, ")
        if "model_type" in problem["type"]:
            reason = "this must be a table"
        return error("config-invalid", f"{describe(key)}: {reason}.", "Correct that value.")
    model, inner = (Settings, key[2:]) if key[0] == "target" else (Config, key)
    sections = {
        name: type(field.default)
        for name, field in model.model_fields.items()
        if isinstance(field.default, Section)
    }
    siblings = _keys(
        model if len(inner) == 1 else sections[inner[0]] if len(inner) == 2 else Replacement
    )
    homes = [name for name, section in sections.items() if key[-1] in _keys(section)]
    advice = did_you_mean(key[-1], siblings)
    if homes and model is Settings:
        advice = f"Write it as {homes[0]}.{key[-1]}. "
    elif homes:
        advice = f"It belongs under [{homes[0]}]. "
    fix = f"{advice}The keys here are {', '.join(siblings)}."
    return error("config-unknown-key", f"{describe(key)} is not a known key.", fix)


def _keys(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def compiling(config: Config) -> Config:
    """For a task that asks for the compile itself."""
    return _overlaid(config, Config().changed("build", route="compile"))


def _overlaid(config: Config, flags: Config) -> Config:
    """Flags outrank the tables of single targets too."""
    tables = {pattern: table.overlaid(flags) for pattern, table in config.target.items()}
    return config.overlaid(flags).model_copy(update={"target": tables})
