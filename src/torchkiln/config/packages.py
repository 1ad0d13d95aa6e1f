"""What --package means, beside the config's [[packages]]."""

import re
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from torchkiln.config.table import validate
from torchkiln.model.config import Config, PackageConfig
from torchkiln.model.values import PROJECT_NAME
from torchkiln.packages.table import COMPANIONS
from torchkiln.support import bounds
from torchkiln.support.errors import did_you_mean, refusal


def with_packages(config: Config, given: Sequence[str], here: Path) -> Config:
    """The flags replace the file's list. One that names an entry of it keeps that entry's keys."""
    bounds.LIST.check(len(given), "--package")
    packages = [_meant_by(text, config, here) for text in dict.fromkeys(given)] or config.packages
    for each in packages:
        if each.name and not each.url and each.name not in COMPANIONS:
            raise refusal(
                "package-unknown",
                f"torchkiln does not know where the source of {each.name} is.",
                did_you_mean(each.name, COMPANIONS) + f"Only {' and '.join(COMPANIONS)} go by "
                "their names. Give any other as a git URL, a folder or an archive.",
            )
    return config.model_copy(update={"packages": tuple(packages)})


def _meant_by(text: str, config: Config, here: Path) -> PackageConfig:
    name, names = canonicalize_name(text), [*COMPANIONS, *(each.name for each in config.packages)]
    is_word = re.fullmatch(PROJECT_NAME, text) and not re.search(r"\.(tar|t.z|zip)", text)
    key = "name" if name in names or (is_word and not (here / text).exists()) else "url"
    [asked] = validate({"packages": [{key: text}]}, here, lambda _: "--package").packages
    alike = (each for each in config.packages if getattr(each, key) == getattr(asked, key))
    return next(alike, asked)
