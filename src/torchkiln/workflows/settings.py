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

from torchkiln.model.config import (
    CURLY_QUOTES,
    Config,
    Replacement,
    Section,
    Settings,
    is_on,
    users_path,
)
from torchkiln.model.results import Finding, error, warning
from torchkiln.model.target import CPU, variant
from torchkiln.model.workspace import Workspace
from torchkiln.support import bounds, events, files
from torchkiln.support.errors import Refusal, did_you_mean, refusal

Table = dict[str, Any]
Key = tuple[str, str]
# Says where a key is, as the user wrote it.
Describe = Callable[[tuple[str, ...]], str]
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
_LONGEST = {
    **dict.fromkeys(["commit", "picks", "gpus", "image"], bounds.NAME),
    **dict.fromkeys(["label", "version", "PYTORCH_BUILD_VERSION"], bounds.LABEL),
}
_QUOTED = 500
# What a line that is no TOML may hold, and what to do then.
_MISTAKES = {
    r"\x00": "Save the file as UTF-8.",
    r"\r.": "Its lines end in CR alone; save it with LF or CRLF.",
    f"[{CURLY_QUOTES}]": "That line has curly quotes; type straight ones.",
    r"[\xa0\u2000-\u200f\u202f\u3000\ufeff]": "That line has a no-break space or another "
    "invisible character; type it again.",
    r"^\s*```": "Remove the lines with ``` that were copied with it.",
    r'"[^"]*\\': "In double quotes, a backslash starts an escape: write / or use single quotes.",
    r"=\s*(True|False|TRUE|FALSE|yes|no)\b": "Write true or false, in small letters.",
    r"^\s*[\w-]+\s*:": "Write = after a key, and no colon.",
    r"^\s*\[\s*target\.[^\"']": 'Put the target in quotes, as in [target."*-cu118"].',
    "": "Mend that line: a key comes once, text goes in straight quotes, and lists in square "
    "brackets.",
}


def workspace() -> Workspace:
    home = os.environ.get("TORCHKILN_HOME") or platformdirs.user_cache_dir("torchkiln")
    root = users_path(home, Path.cwd())
    # Its folders go into PATH, and into files of git's that have one on each line.
    if unfit := re.search(f"[{os.pathsep}\x00-\x1f\ud800-\udfff]", str(root)):
        message = f"The workspace {root} has {unfit[0]!a} in its path, so nothing can run in it."
        raise refusal("workspace-path", message, "Set TORCHKILN_HOME to another folder.")
    return Workspace(root)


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
    pythons, cudas = (
        len(getattr(given.matrix, axis) or getattr(config.matrix, axis)) or 1
        for axis in ("python", "cuda")
    )
    bounds.MATRIX.check(pythons * cudas, f"{pythons} Pythons by {cudas} CUDA versions")
    _report_unmatched(config, given)
    config = _overlaid(config, given)
    source = config.source
    if source.patches is None and source.commit:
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
        text = files.read_text(bounds.CONFIG.fitting(path))
        # tomllib's time and memory grow with the square of the parts of a dotted key.
        if re.search(r"(?:\. *+[\w-]++ *+){100}", text):
            raise bounds.CONFIG_DEPTH.passed_by(path)
        return tomllib.loads(text)
    except OSError as problem:
        message = f"{path} cannot be read: {problem.strerror}."
        raise refusal("config-invalid", message, "Check its permissions.") from None
    except RecursionError:
        raise bounds.CONFIG_DEPTH.passed_by(path) from None
    except ValueError as problem:
        number = re.search(r"line (\d+)", str(problem))
        line = text.split("\n")[int(number[1]) - 1].rstrip("\r")[:_QUOTED] if number else ""
        fix = next(fix for mistake, fix in _MISTAKES.items() if re.search(mistake, line))
        evidence = line.splitlines()[:1]
        raise refusal("config-invalid", f"{path} is not TOML: {problem}.", fix, evidence) from None


def _require_bounded(
    value: object, key: tuple[str, ...], describe: Describe, depth: int = 0
) -> None:
    place = describe(key) if key else "The config"
    bounds.CONFIG_DEPTH.check(depth, place)
    if isinstance(value, str):
        _LONGEST.get(key[-1], bounds.VALUE).check(len(value), place)
    elif isinstance(value, dict | list):
        bounds.LIST.check(len(value), place)
        for name, inner in value.items() if isinstance(value, dict) else product([None], value):
            _require_bounded(inner, (*key, name) if name is not None else key, describe, depth + 1)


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
    if key[0] == "cache" and key[1:]:
        return _CACHE_VARIABLES[key[1]]
    flags = [flag for flag, place in FLAG_KEYS.items() if place == key[:2]]
    return " ".join([f"--{flags[0]}" if flags else "--env", *key[2:]])


def _validate(table: Table, base: Path, describe: Describe) -> Config:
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

    _require_bounded(table, (), describe)
    config = with_variables_read(parse(table))
    if not is_on(config.build.env.get("USE_CUDA", "1")) and not config.matrix.cuda:
        config = config.changed("matrix", cuda=(CPU,))
    tables = {key: with_variables_read(each, "target", key) for key, each in config.target.items()}
    return config.model_copy(update={"target": tables})


def _contradiction(name: str, setting: str) -> Refusal:
    return refusal("env-contradiction", f"{name} contradicts {setting}.", "Give only one of them.")


def _finding(problem: ErrorDetails, describe: Describe) -> Finding:
    key = tuple(part for part in problem["loc"] if isinstance(part, str) and part != "[key]")
    if problem["type"] != "extra_forbidden":
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] in ("model_type", "dict_type"):
            reason = 'this must be a table, as in { NAME = "value" }'
        elif problem["type"] == "literal_error":
            reason = f"{problem['input']!r} is not {problem['ctx']['expected']}"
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
