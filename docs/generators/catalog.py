"""The page of releases, toolkits, cards and rules that the catalog knows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from generators.markdown import codes, document, table
from torchkiln.catalog import build, releases
from torchkiln.catalog.rows import Row, load
from torchkiln.model.target import CPU

_PINNED = ("cmake", "numpy", "pyyaml", "setuptools")
_DATA = "../src/torchkiln/catalog/data"


def page() -> str:
    cuda, submodules, environment = load("cuda"), load("submodules"), load("build")["environment"]
    return document(
        [
            "# Catalog",
            "What torchkiln knows without a network. `plan` gives the answer for one request.",
            "## Releases",
            "Defaults are in bold. The gcc is the newest that a builder brings, and the pins are "
            "those for the default Python. Where a tree's own requirement contradicts a pin, the "
            "tree wins. Commits ahead of 2.3.0 and 2.4.0 get NumPy 1.",
            table(["PyTorch", "Python", "CUDA", "C++11 ABI", "gcc", "Pins"], _releases()),
            "## Official wheels",
            "A graft or a splice needs one. There is one where any of these rows fits.",
            table(["Platform", "For"], _official_wheels()),
            "## CUDA toolkits",
            table(
                ["CUDA", "gcc", "Oldest Linux driver", "The same, for PTX"],
                map(_toolkit, cuda["toolkits"]),
            ),
            table(
                ["Architectures", "CUDA"], [(r["arch"], f"`{r['cuda']}`") for r in cuda["archs"]]
            ),
            "## GPUs",
            "Case, spaces, brands and memory sizes do not matter to `--gpu`. A name that covers "
            "two chips gets both. `--arch` takes `8.6`, `86`, `sm_86`, `8.6+PTX`, `compute_86`, "
            "`86-real`, `9.0a`, `10.0f` and the families from `Kepler` to `Blackwell`.",
            table(
                ["Compute", "Cards"], [(a, ", ".join(n)) for a, n in load("gpus")["names"].items()]
            ),
            "## Build variables",
            f"`--env` overrides these. [build.toml]({_DATA}/build.toml) gives the reasons.",
            table(["Variable", "For"], _variables(environment["variables"])),
            "`--cuda-libs static` adds:",
            table(["Variable", "For"], _variables(environment["static"])),
            "## Files that can be grafted",
            "The first rule that matches a path holds, and a path that matches none is compiled.",
            table(
                ["Paths", "Action", "Because it"],
                [(codes(r["paths"]), r["action"], r["why"]) for r in load("graft")["rules"]],
            ),
            "## Lost submodules",
            "Each skip or other commit is reported, and `replace-submodules` overrides it.",
            table(["Submodule", "Is", "Because"], map(_lost, submodules["lost"])),
        ]
    )


def _releases() -> Iterator[Sequence[str]]:
    for series in load("releases")["series"]:
        version, python = (
            releases.last_release(releases.series_of(series["minor"])),
            series["default-python"],
        )
        with_abi = [cuda for cuda in series["cuda"] if build.has_cxx11_abi(version, cuda)]
        with_abi += ["aarch64"] if build.has_cxx11_abi(version, platform="linux-aarch64") else []
        abi = "yes" if build.has_cxx11_abi(version) else ", ".join(with_abi) or "no"
        pythons, cudas = (
            _marked(series["python"], python),
            _marked(series["cuda"], series["cuda"][0]),
        )
        gcc = str(build.period_gcc(version))
        yield series["minor"], pythons, cudas, abi, gcc, codes(_pins(version, python))


def _marked(values: list[str], default: str) -> str:
    return ", ".join(f"**{value}**" if value == default else value for value in values)


def _pins(version: str, python: str) -> Iterator[str]:
    limits = defaultdict(SpecifierSet)
    for each in map(Requirement, build.requires(version, CPU)):
        if not each.marker or each.marker.evaluate({"python_version": python}):
            limits[each.name] &= each.specifier
    return (f"{name}{limits[name]}" for name in _PINNED if limits[name])


def _official_wheels() -> Iterator[Sequence[str]]:
    for row in load("releases")["wheels"]:
        yield f"`{row['platform']}`", _conditions(row, ("torch", "python", "cuda"))


def _conditions(row: Row, keys: Sequence[str]) -> str:
    return codes(f"{key} {row[key]}" for key in keys if key in row) or "All"


def _toolkit(row: Row) -> Sequence[str]:
    gcc = " to ".join(map(str, row["gcc"]))
    return row["version"], gcc, row["driver"], row.get("ptx-driver", row["driver"])


def _variables(rows: list[Row]) -> Iterator[Sequence[str]]:
    for row in rows:
        yield f"`{row['name']}={row['value']}`", _conditions(row, ("torch", "cuda", "platform"))


def _lost(row: Row) -> Sequence[str]:
    remedies = {
        "dead": "skipped",
        "optional": "skipped if it cannot be fetched",
        "moved": "fetched from {}",
        "instead": "taken at {} if its pin is gone",
    }
    remedy = ", and ".join(text.format(row[key]) for key, text in remedies.items() if key in row)
    return _conditions(row, ("path", "url", "commit", "torch")), remedy, row["why"]
