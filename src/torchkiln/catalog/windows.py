"""Visual Studio's toolsets and generators, and where NVIDIA's installers put things."""

from dataclasses import dataclass

from torchkiln.catalog.rows import applying, load
from torchkiln.model.target import CPU


@dataclass(frozen=True)
class KnownToolset:
    version: str
    studio: int
    component: str

    @property
    def installer(self) -> str:
        return f'{studio_name(self.studio)} or its Build Tools, with "{self.component}"'


def toolsets() -> list[KnownToolset]:
    """Oldest first."""
    rows = load("windows")["toolsets"]
    return [KnownToolset(row["version"], row["studio"], row["component"]) for row in rows]


def studio_name(studio: int) -> str:
    return f"Visual Studio {load('windows')['years'].get(str(studio), studio)}"


def accepted_by(cuda: str) -> str:
    """A version specifier for the toolsets that this toolkit accepts."""
    return "" if cuda == CPU else str(applying(load("windows")["accepted"], "0", cuda)[0]["msvc"])


def generator(torch: str, studio: int) -> str | None:
    rows = applying(load("windows")["generators"], torch, CPU)
    return next((row["name"] for row in rows if row["studio"] == studio), None)


def folder(name: str) -> str:
    return str(load("windows")["folders"][name])


def longest_checkout() -> int:
    """The most characters in a checkout's path that leave room for what is below it."""
    paths = load("windows")["paths"]
    return int(paths["limit"] - paths["longest"])
