"""The kinds of value in a config: how each may be typed, and what is refused."""

import os.path
import posixpath
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationInfo,
)

from torchkiln.model.arch import Arch, parse_list
from torchkiln.model.target import CPU, variant

CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"
_UNDECODED = re.compile("[\ud800-\udfff]")
_NOT_UTF8 = "the value has letters that are not UTF-8; save the config as UTF-8"
# Controls but the tab; then what web pages leave in copied text.
_HIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u202a-\u202e\ufeff]")


def is_url(text: str) -> bool:
    return bool(re.match(r"[a-z][a-z0-9+]*://|[\w.-]+@[\w.-]+:", text))


def users_path(text: str, base: Path) -> Path:
    # Not pathlib's versions, which raise on an unknown ~user and on a loop of links.
    return Path(os.path.realpath(base / os.path.expanduser(text)))  # noqa: PTH111


def is_on(switch: str) -> bool:
    """Whether PyTorch's build and CMake read a switch's value as true."""
    return switch.upper() in ("1", "ON", "YES", "TRUE", "Y")


def _text(value: object) -> str:
    if _UNDECODED.search(text := _line(value)):
        raise ValueError(_NOT_UTF8)
    return text


def _line(value: object) -> str:
    if type(value) in (float, int):
        # By now 3.10 has become 3.1, so there is nothing to recover.
        raise ValueError('this must be text, not a number; put it in quotes, as in "3.10"')
    if not isinstance(value, str):
        raise ValueError("this must be text in quotes")
    if not value.strip():
        raise ValueError("the value is empty; give one, or leave the setting out")
    if re.search(r"[\r\n]", value.strip()):
        raise ValueError("the value holds a line break")
    if hidden := _HIDDEN.search(value.strip()):
        raise ValueError(f"the value holds the invisible character {hidden[0]!a}; type it again")
    if value.strip()[0] in CURLY_QUOTES:
        raise ValueError("the value is in curly quotes; type straight ones")
    return value.strip()


def _keyword(value: object) -> str:
    return _text(value).lower()


def _count(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("this must be a number, such as 8")
    return value


def _several(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _words(value: object) -> object:
    """For values that cannot hold a comma or a space, "3.9, 3.10" is a list too."""
    items = value if isinstance(value, list | tuple) else [value]
    return [word for item in items for word in _text(item).replace(",", " ").split()]


def _some(values: tuple[str, ...]) -> tuple[str, ...]:
    if not values:
        raise ValueError("the list is empty; name a value, or leave the setting out")
    return tuple(dict.fromkeys(values))


def _shaped(pattern: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not of the form {example}")
        return text

    return AfterValidator(check)


def _cuda(text: str) -> str:
    if text.lower() == CPU:
        return CPU
    found = re.fullmatch(r"cu(\d{1,2})(\d)|(\d{1,2})\.(\d)(?:\.\d+)?", text.lower(), re.ASCII)
    if not found:
        raise ValueError(f"{text!r} is not of the form 11.7, cu117 or cpu")
    return ".".join(filter(None, found.groups()))


def _targets(text: str) -> str:
    found = re.fullmatch(r"([23]\.\d{1,2}|\*)-(.+)", text, re.ASCII)
    if not found:
        raise ValueError(f"{text!r} is not of the form 3.9-cu117, 3.9-* or *-cpu, in quotes")
    is_pattern = re.fullmatch(r"(cu\d*)?\*", found[2])
    return text if is_pattern else f"{found[1]}-{variant(_cuda(found[2]))}"


def _distinct_targets(tables: object) -> object:
    names: dict[str, str] = {}
    for key in tables if isinstance(tables, dict) else ():
        # A key of the wrong form is reported where it stands.
        with suppress(ValueError):
            names[key] = _targets(key.strip().lower())
    if twice := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise ValueError(f"two tables are for {twice[0]}; make them one")
    return tables


def _address(schemes: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        # The text is not repeated: it may hold a token, in a form that cannot be masked.
        if not re.fullmatch(rf"({schemes})://\S+", text):
            raise ValueError(f"this must be an address such as {example}")
        return text

    return AfterValidator(check)


def _archs(value: object) -> tuple[Arch, ...]:
    words = value if isinstance(value, list) else [value]
    if archs := parse_list(" ".join(map(_text, words))):
        return archs
    raise ValueError('no architecture is named; write them as in "7.0 8.6+PTX"')


def _path(value: object, info: ValidationInfo) -> Path:
    assert info.context is not None
    base: Path = info.context["base"]
    path = users_path(text := _line(value), base)
    # A file's name may be any bytes.
    if _UNDECODED.search(text) and not path.exists():
        raise ValueError(_NOT_UTF8)
    return path


def _choice(text: str, info: ValidationInfo) -> str:
    """The reader of the config is given the names, so that their table is the only list."""
    assert info.context is not None
    *others, last = names = info.context["choices"][info.field_name]
    if text not in names:
        raise ValueError(f"{text!r} is not {', '.join(map(repr, others))} or {last!r}")
    return text


def _in_tree(text: str) -> str:
    path = posixpath.normpath(text.replace("\\", "/")).strip("/")
    if path.split("/")[0] == "..":
        raise ValueError(f"{text!r} leads out of the tree")
    return "" if path == "." else path


def _location(text: str, info: ValidationInfo) -> str:
    return text if is_url(text) else str(_path(text, info))


def _version(text: str) -> str:
    try:
        return str(Version(text))
    except InvalidVersion:
        raise ValueError(f"{text!r} is no PEP 440 version, such as 2.0.0+cu117") from None


def _requirement(text: str) -> str:
    try:
        Requirement(text)
    except (InvalidRequirement, RecursionError):
        raise ValueError(f"{text!r} is no requirement, such as pytest<9") from None
    return text


def _label(text: str) -> str:
    return Version(f"0+{text}").local or ""


def _whole_as_text(value: object) -> object:
    """Unlike 3.10, a whole number has lost nothing."""
    return str(int(value)) if isinstance(value, int) else value


def _replacement(value: Any) -> Any:
    return {"url": value} if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(_text)]
Word = Annotated[Text, AfterValidator(str.lower)]
FilePath = Annotated[Path, PlainValidator(_path)]
Location = Annotated[Text, AfterValidator(_location)]
TreePath = Annotated[Text, AfterValidator(_in_tree)]
# A name, and nothing that git would read as an option, a range or an expression.
_REF = r"(?!-|.*(\.\.|@\{))[^\s~^:?*\[\\]+"
Ref = Annotated[Text, _shaped(_REF, "v2.0.0, main or 8619230")]
Pick = Annotated[Text, _shaped(_REF, "8619230 or pull/13492")]
Python = Annotated[Text, _shaped(r"[23]\.\d{1,2}", "3.9")]
Cuda = Annotated[Text, AfterValidator(_cuda)]
Targets = Annotated[Word, AfterValidator(_targets)]
Label = Annotated[Word, _shaped(r"[a-z0-9]+([._-][a-z0-9]+)*", "acme.1"), AfterValidator(_label)]
Dotted = Annotated[Text, _shaped(r"\d+(\.\d+)*", "2.17 or 470")]
EnvName = Annotated[str, _shaped(r"[A-Za-z_][A-Za-z0-9_]*", "USE_OPENCV")]
Package = Annotated[Text, _shaped(r"\w[\w.+:=~-]*", "libopenblas-dev")]
PROJECT_NAME = r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?"
Project = Annotated[Text, _shaped(PROJECT_NAME, "torchvision"), AfterValidator(canonicalize_name)]
IMAGE_NAME = r"\w[\w./:@-]*"
Image = Annotated[Text, _shaped(IMAGE_NAME, "nvidia/cuda:11.8.0-devel-ubuntu22.04")]
CacheAddress = Annotated[
    Text, _address("redis|http|file", "redis://host:6379 or http://host/cache")
]
FarmAddress = Annotated[Text, _address("https?", "http://TOKEN@scheduler:10600")]
Archs = Annotated[tuple[Arch, ...], PlainValidator(_archs)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_count)]
WholeVersion = Annotated[Text, AfterValidator(_version)]
Required = Annotated[Text, AfterValidator(_requirement)]
Several = BeforeValidator(_several)
Words = BeforeValidator(_words)
Keyword = BeforeValidator(_keyword)
Choice = AfterValidator(_choice)
NotEmpty = AfterValidator(_some)
OrItsUrl = BeforeValidator(_replacement)
OrWhole = BeforeValidator(_whole_as_text)
DistinctTargets = BeforeValidator(_distinct_targets)
