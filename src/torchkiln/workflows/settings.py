"""Reads the config: a TOML file, with the flags laid over it."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import platformdirs
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from torchkiln.model.config import Config, Replacement, is_on, users_path
from torchkiln.model.results import Finding, error
from torchkiln.model.target import CPU
from torchkiln.model.workspace import Workspace
from torchkiln.support import files
from torchkiln.support.errors import Refusal, did_you_mean, refusal

Table = dict[str, Any]
Key = tuple[str, str]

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
        config = _with(config, "source", commit=None)
    config = _overlaid(config, _validate(_as_table(flags), here, _as_flag))
    source = config.source
    if source.patches is None and source.commit and ".." not in source.commit:
        folder = project / "patches" / source.commit.lstrip("/")
        config = _with(config, "source", patches=(folder,) if folder.is_dir() else ())
    return config


def config_of_flags(flags: Mapping[str, Any], here: Path) -> Config:
    """For tasks that work on a given wheel, and that a default config says nothing about."""
    return (
        load_config(flags, here)
        if "config" in flags
        else _validate(_as_table(flags), here, _as_flag)
    )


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
    table: Table = {}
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
    return f"{path}: [{key[0]}] {'.'.join(key[1:])}" if key[1:] else f"{path}: {key[0]}"


def _as_flag(key: tuple[str, ...]) -> str:
    flags = [flag for flag, place in FLAG_KEYS.items() if place == key[:2]]
    return " ".join([f"--{flags[0]}" if flags else "--env", *key[2:]])


def _validate(table: Table, base: Path, describe: Callable[[tuple[str, ...]], str]) -> Config:
    def parse(data: Table) -> Config:
        try:
            return Config.model_validate(data, context={"base": base})
        except ValidationError as problems:
            raise Refusal(*(_finding(each, describe) for each in problems.errors())) from None

    config = parse(table)
    env = dict(config.build.env)
    for name, (section, key) in _VARIABLE_KEYS.items():
        if name in env:
            field = key.replace("-", "_")
            value = getattr(getattr(parse({section: {key: env.pop(name)}}), section), field)
            stated = getattr(config, section)
            if field in stated.model_fields_set and getattr(stated, field) != value:
                raise _contradiction(name, describe((section, key)))
            config = _with(config, section, **{field: value})
    if "TORCH_CUDA_ARCH_LIST" in config.build.env and config.build.gpus:
        raise _contradiction("TORCH_CUDA_ARCH_LIST", describe(("build", "gpus")))
    if not is_on(env.get("USE_CUDA", "1")) and not config.matrix.cuda:
        config = _with(config, "matrix", cuda=(CPU,))
    return _with(config, "build", env=env)


def _contradiction(name: str, setting: str) -> Refusal:
    return refusal("env-contradiction", f"{name} contradicts {setting}.", "Give only one of them.")


def _finding(problem: ErrorDetails, describe: Callable[[tuple[str, ...]], str]) -> Finding:
    key = tuple(part for part in problem["loc"] if isinstance(part, str) and part != "[key]")
    if problem["type"] != "extra_forbidden":
        reason = problem["msg"].removeprefix("Value error, ")
        if "model_type" in problem["type"]:
            reason = "this must be a table"
        return error("config-invalid", f"{describe(key)}: {reason}.", "Correct that value.")
    sections = {name: field.default for name, field in Config.model_fields.items()}
    siblings = _keys(
        Config if len(key) == 1 else type(sections[key[0]]) if len(key) == 2 else Replacement
    )
    homes = [name for name, section in sections.items() if key[-1] in _keys(type(section))]
    advice = f"It belongs under [{homes[0]}]. " if homes else did_you_mean(key[-1], siblings)
    fix = f"{advice}The keys here are {', '.join(siblings)}."
    return error("config-unknown-key", f"{describe(key)} is not a known key.", fix)


def _keys(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _with(config: Config, section: str, **values: Any) -> Config:
    return config.model_copy(update={section: getattr(config, section).model_copy(update=values)})


def _overlaid(config: Config, flags: Config) -> Config:
    env = config.build.env | flags.build.env
    for name, section in flags:
        config = _with(
            config, name, **{key: getattr(section, key) for key in section.model_fields_set}
        )
    return _with(config, "build", env=env)


def compiling(config: Config) -> Config:
    """For a task that asks for the compile itself."""
    return _with(config, "build", route="compile")
