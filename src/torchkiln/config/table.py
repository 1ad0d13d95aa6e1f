"""From TOML, or a table of flags, to a config; or to findings that say where it is wrong."""

import re
import tomllib
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from torchkiln.builders.table import BUILDERS
from torchkiln.model.config import AUTO, Config, PackageConfig, Replacement, Section, Settings
from torchkiln.model.results import Finding, error
from torchkiln.model.target import CPU
from torchkiln.model.values import CURLY_QUOTES, is_on
from torchkiln.routes.table import ROUTES
from torchkiln.support import bounds, files
from torchkiln.support.errors import Refusal, did_you_mean, refusal

Table = dict[str, Any]
Key = tuple[str, str]
# Says where a key is, as the user wrote it.
Describe = Callable[[tuple[str, ...]], str]
_S = TypeVar("_S", bound=Settings)

_CHOICES = {"builder": [AUTO, *BUILDERS], "route": [AUTO, *ROUTES]}
# Variables that say what a setting says. They are read as that setting.
_VARIABLE_KEYS: dict[str, Key] = {
    "TORCH_CUDA_ARCH_LIST": ("build", "arch"),
    "MAX_JOBS": ("build", "jobs"),
    "CUDA_HOME": ("build", "cuda-home"),
    "_GLIBCXX_USE_CXX11_ABI": ("build", "cxx11-abi"),
    "PYTORCH_BUILD_VERSION": ("wheel", "version"),
}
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
    "": "Correct that line: a key comes once, text goes in straight quotes, and lists in square "
    "brackets.",
}


def read(path: Path) -> Table:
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


def validate(table: Table, base: Path, describe: Describe) -> Config:
    def parse(data: Table) -> Config:
        try:
            return Config.model_validate(data, context={"base": base, "choices": _CHOICES})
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
    tables = sections | {"packages": PackageConfig}
    siblings = _keys(
        model if len(inner) == 1 else tables[inner[0]] if len(inner) == 2 else Replacement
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
