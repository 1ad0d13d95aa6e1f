"""The catalog agrees with itself, and reads names as people write them."""

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchkiln.builders import machine
from torchkiln.catalog import cuda, gpus, jetson, limits, releases, switches
from torchkiln.catalog.rows import load
from torchkiln.model.arch import Arch, parse_list, spell
from torchkiln.model.target import Target, numbers
from torchkiln.packages.torch.limits import of_release
from torchkiln.packages.torch.needs import Needs
from torchkiln.packages.torch.requirements import choose_packages
from torchkiln.source.tree import tree_of_release
from torchkiln.support.process import Outcome

FILES = ["build", "cuda", "gpus", "jetson", "limits", "releases", "submodules", "switches"]
FILES += ["packages", "steps", "windows"]


def rows_in(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from rows_in(each)


@pytest.mark.parametrize("name", FILES)
def test_every_fact_has_a_source_and_every_range_is_one(name):
    tables = dict(load(name))
    sources = tables.pop("sources")
    assert sources.keys() == tables.keys()
    rows = list(rows_in(tables))
    cited = {*sources.values(), *(row["source"] for row in rows if "source" in row)}
    assert cited <= load("sources").keys()
    for row in rows:
        if "torch" in row:
            # Rows are chosen by minor release, so a third number would mislead.
            bounds = [bound.version for bound in SpecifierSet(row["torch"])]
            assert all(len(numbers(bound)) == 2 for bound in bounds), row


def test_what_is_recalled_never_refuses():
    known = [limit for release in releases.commits() for limit in of_release(release).all]
    recalled = [limit for limit in known if limit.source == load("sources")["recalled"]]
    assert recalled
    assert not any(limit.is_certain for limit in recalled)


@pytest.mark.parametrize("series", releases.all_series(), ids=lambda series: series.minor)
def test_what_was_released_passes_its_own_limits(series):
    release = releases.last_release(series)
    allowed = of_release(release)
    assert series.default_python in series.pythons
    for version in series.cudas:
        official = cuda.official_arch(release, version)
        assert Needs(official).are_met(version, allowed.certain), version
        cudnn = (pins := cuda.nvidia_wheels(release, version)) and pins.version_of("cudnn")
        if cudnn and numbers(release) >= (1, 13):
            assert not allowed.certain.broken("cudnn", cudnn)
            floors = [
                f for f in limits.library_floors("cudnn") if numbers(f.since) <= numbers(cudnn)
            ]
            assert not floors[0].is_certain or floors[0].oldest <= official[0], version
    for python in series.pythons:
        assert not allowed.broken("python", python)
        target = Target(python, "cpu", "linux-x86_64")
        pins = choose_packages(tree_of_release(release), release, target, True)
        assert {"cmake", "numpy", "pyyaml", "setuptools"} < {Requirement(p).name for p in pins}


def test_releases_and_toolkits_are_in_order_and_apart():
    commits = releases.commits()
    assert len({commit[:7] for commit in commits.values()}) == len(commits)
    assert list(commits) == sorted(commits, key=Version)
    assert all(version.startswith(releases.series_of(version).minor + ".") for version in commits)
    assert all(releases.release_at(releases.tag(version)) == version for version in commits)
    toolkits = list(cuda.toolkits().values())
    for field in ("version", "driver", "ptx_driver"):
        values = [numbers(getattr(toolkit, field)) for toolkit in toolkits]
        assert values == sorted(values), field


def test_every_card_and_board_has_a_toolkit():
    toolkits = cuda.toolkits()
    for capability, names in load("gpus")["names"].items():
        assert any(toolkit.covers(Arch.parse(capability)) for toolkit in toolkits.values())
        assert all(Arch.parse(capability) in gpus.chips(name) for name in names)
    for row in load("jetson")["jetpacks"]:
        board = jetson.jetpack(row["l4t"])
        assert all(arch.is_jetson and toolkits[board.cuda].covers(arch) for arch in board.arch)


def test_every_switch_that_we_set_is_known():
    rows = rows_in(load("build")["environment"])
    ours = {row.get("name", "") for row in rows} | jetson.variables().keys()
    ours |= {*switches.features(), *load("build")["environment"]["negated"]}
    assert {name for name in ours if name.startswith(("USE_", "BUILD_"))} <= switches.known()


@pytest.mark.parametrize(
    ("name", "chips"),
    [
        ("Tesla V100-SXM2-16GB", "7.0"),
        ("a10g", "8.6"),
        ("NVIDIA H100 80GB HBM3", "9.0"),
        ("NVIDIA GeForce GTX 1080 Ti", "6.1"),
        ("geforce 1080ti", "6.1"),
        ("3090", "8.6"),
        ("Tesla K40m", "3.5"),
        ("GeForce GTX 960M", "5.0"),
        ("Quadro RTX 6000", "7.5"),
        ("NVIDIA RTX 6000 Ada Generation", "8.9"),
        ("NVIDIA RTX PRO 6000 Blackwell Workstation Edition", "12.0"),
        ("Quadro RTX A4000", "8.6"),
        ("TITAN X (Pascal)", "6.1"),
        ("Jetson Orin Nano", "8.7"),
        ("GT 730", "2.1 3.5"),
        ("Titan X", "5.2 6.1"),
        ("V100, RTX 3090", "7.0 8.6"),
        ("RTX 3090/4090", "8.6 8.9"),
        ("3090 4090", "8.6 8.9"),
        ("V100, RTX 9999", ""),
        ("GPU 0: Tesla T4 (UUID: GPU-5e1a10b2-0a2f)", "7.5"),
        ("Tesla T4, 15360 MiB", "7.5"),
        ("RTX 6000 Blackwell", "12.0"),
        ("Apple M4", ""),
        ("Radeon RX 580", ""),
        ("Ω", ""),
    ],
)
def test_gpu_names(name, chips):
    assert spell(gpus.chips(name)) == chips


def test_the_nearest_names_are_those_of_the_model_that_is_unknown():
    assert "RTX 3090" in gpus.nearest("V100, RTX 3091")
    assert "P5000" in gpus.nearest("Quadro P5001")


def test_architecture_spellings():
    assert spell(parse_list("86;sm_90a compute_120, 8.6+ptx")) == "8.6+PTX 9.0a 12.0+PTX"
    assert spell(parse_list('"70-real;75-virtual" Ampere+PTX')) == "7.0 7.5+PTX 8.0 8.6+PTX"
    for text in ("native", "8", "0.0", "8.6+", "Ampere+", "٨.٦"):
        with pytest.raises(ValueError, match="no GPU architecture"):
            parse_list(text)


def test_a_driver_that_gives_no_capability_is_asked_for_the_name(monkeypatch):
    def nvidia_smi(argv, **_):
        knows = "--query-gpu=name" in argv
        return Outcome(0, ("GeForce GT 710",)) if knows else Outcome(2, ("not a valid field",))

    monkeypatch.setattr(machine.process, "run", nvidia_smi)
    assert machine.local_gpus() == (Arch(3, 5),)


def test_a_jetson_is_known_by_its_files(monkeypatch, tmp_path):
    (tmp_path / "release").write_text("# R32 (release), REVISION: 7.1, GCID: 29818004\n")
    (tmp_path / "model").write_text("NVIDIA Jetson Nano Developer Kit\0")
    monkeypatch.setattr(machine, "_TEGRA_RELEASE", tmp_path / "release")
    monkeypatch.setattr(machine, "_BOARD", tmp_path / "model")
    swaps = "Filename Type Size\n/dev/zram0 partition 507408 0 5\n/swap file 4194304 0 -2\n"
    (tmp_path / "swaps").write_text(swaps)
    monkeypatch.setattr(machine, "_SWAPS", tmp_path / "swaps")
    monkeypatch.setattr(machine.process, "run", lambda *_, **__: Outcome(127, ()))
    board = machine.survey(None, {})
    assert (board.gpus, jetson.jetpack(board.l4t).cuda) == ((Arch(5, 3),), "10.2")
    assert board.swap == 4 << 30
