"""Checks the keywords of a call, as the command line's parser does with flags."""

import os
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter, signature
from typing import Any, get_args

from torchkiln.support.errors import Refusal, did_you_mean, refusal


def checked(function: Callable[..., object], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out those that are None, and makes a list of any collection."""
    parameters = dict(signature(function).parameters)
    rest = parameters.pop("settings", None)
    settings = get_args(rest.annotation)[0].__annotations__ if rest else {}
    known = [*parameters, *settings]
    for name in sorted(keywords.keys() - known):
        fix = did_you_mean(name, known) + "Keywords are named as the flags are."
        raise refusal("usage", f"{function.__name__} has no keyword {name!r}.", fix)
    given = {name: _listed(value) for name, value in keywords.items() if value is not None}
    parameters.pop("progress", None)
    if "progress" in given and not callable(given["progress"]):
        raise _wrong("progress", given["progress"], "a function")
    for name, parameter in parameters.items():
        if name in given:
            _require_type(name, given[name], parameter.default)
        elif parameter.default is Parameter.empty:
            raise refusal("usage", f"{function.__name__} needs {name}.", f"Pass {name}=.")
    for name, value in given.items():
        if isinstance(value, list) and not all(map(_is_text, value)):
            raise _wrong(name, value, "a list of strings")
        if "" in (value if isinstance(value, list) else [value]):
            fix = "Give a value, or leave the flag out. An unset shell variable looks like this."
            raise refusal("config-invalid", f"--{name.replace('_', '-')} is empty.", fix)
    return given


def _listed(value: object) -> object:
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        return list(value)
    return value


def _require_type(name: str, value: object, default: object) -> None:
    """For a function's own keywords. The settings are checked with the config."""
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise _wrong(name, value, "True or False")
    elif not (_is_text(value) or (default == () and isinstance(value, list))):
        raise _wrong(name, value, "a list of strings" if default == () else "a string")


def _is_text(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _wrong(name: str, value: object, wanted: str) -> Refusal:
    return refusal("usage", f"{name} is {value!r}.", f"Give {wanted}.")
