"""A stand-in build is broken at seeded moments. Every rerun must give the undisturbed wheel.

FAULT_SEED chooses other moments.
"""

import os
import random
import shutil
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

import faults
import pytest
import stamina
from faults import Command

from torchkiln.support import files

pytestmark = pytest.mark.needs("c++")

SEED = os.environ.get("FAULT_SEED", "0")
ANSWER_43 = {"aten/Answer.cpp": ("GLOO_ANSWER", "GLOO_ANSWER + 1")}


@dataclass(frozen=True)
class Stage:
    # The steps of the console between which it runs.
    first: str
    last: str
    # What must go for it to run again, and for its result to reach the wheel.
    undo: tuple[str, ...]
    kills: int
    full_disks: int
    flags: tuple[str, ...] = ("--no-smoke",)


WHEELS = ("stages/wheels",)
COMPILED = ("trees", "stages/raw", *WHEELS)
STAGES = {
    "source": Stage("clone", "repack", ("mirrors", "assembly.git", *WHEELS), 14, 2),
    "tools": Stage("image", "compile", ("environments", "pythons", "tools", *COMPILED), 2, 1),
    "compile": Stage("compile", "repack", ("cache/ccache", *COMPILED), 14, 3),
    "repack": Stage("repack", "end", WHEELS, 16, 2),
    "smoke": Stage("smoke", "end", ("stages/smoke",), 4, 2, flags=()),
}
assert sum(stage.kills for stage in STAGES.values()) == 50


class Rig:
    def __init__(self, root, standin):
        self.home, self.out = root / "home", root / "dist"
        patch = standin.patch(root / "a.patch", ANSWER_43)
        self._flags = [*standin.flags, "--python=3.9", "--cuda=cpu", "--out", self.out]
        self._flags += ["--patch", patch]
        self.wheel, self.seconds = None, {}

    def start(self, stage):
        return Command(self.home, "build", *self._flags, *stage.flags)

    def undo(self, stage):
        for folder in (self.out, *(self.home / name for name in stage.undo)):
            shutil.rmtree(folder, ignore_errors=True)

    def delivered(self):
        """With the checksum of each member, which shows where two wheels differ."""
        paths = list(self.out.glob("*"))
        members = {each.filename: each.CRC for path in paths for each in ZipFile(path).infolist()}
        return members | {path.name: files.sha256(path) for path in paths}

    def rerun(self, stage):
        run = self.start(stage)
        assert run.wait() == 0, run.stderr
        self.wheel = self.wheel or self.delivered()
        assert len(list(self.out.iterdir())) == 1
        assert self.delivered() == self.wheel
        return run

    def broken(self, stage, count, harm):
        """Gives each command that `harm` came to in this stage, once it has ended."""
        if stage not in self.seconds:
            if not self.wheel:
                self.rerun(stage)
            self.undo(stage)
            steps = self.rerun(stage).steps
            self.seconds[stage] = steps[stage.last] - steps[stage.first]
        dice = random.Random(f"{SEED} {stage.first} {count}")
        for index in range(count):
            # One in each slice of the stage, so that none goes untried.
            moment = (index + dice.random()) / count * self.seconds[stage]
            while True:
                self.undo(stage)
                run = self.start(stage)
                if run.reaches(stage.first, moment):
                    break
                assert run.wait() == 0 and stage.first in run.steps, run.stderr
                moment *= 0.8
            print(f"{moment:.3f} s into {stage.first}")
            harm(run)
            run.wait()
            faults.until(lambda run=run: not run.survivors())
            assert self.delivered() in ({}, self.wheel)
            yield run

    def objects(self):
        """Those that ninja has logged as done, with their times."""
        return {
            path: path.stat().st_mtime_ns
            for log in self.home.glob("trees/*/pytorch/build/.ninja_log")
            for line in log.read_text().split("\n")[1:-1]
            if (path := log.parent / line.split("\t")[3]).suffix == ".o" and path.exists()
        }

    def rerun_and_lose_nothing(self, stage):
        objects, had_raw = self.objects(), any(self.home.glob("stages/raw/*/*receipt.json"))
        run = self.rerun(stage)
        assert objects.items() <= self.objects().items()
        assert not (had_raw and "compile" in run.steps)


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    """Only root can mount one that fills up."""
    folder = tmp_path_factory.mktemp("faults") / "disk"
    if os.geteuid():
        yield None
        return
    with faults.disk(folder) as mounted:
        yield mounted


@pytest.fixture(scope="module")
def rig(disk, standin, tmp_path_factory):
    return Rig(disk.folder if disk else tmp_path_factory.mktemp("faults"), standin)


@pytest.mark.parametrize("name", STAGES)
def test_killed(rig, name):
    stage = STAGES[name]
    for _ in rig.broken(stage, stage.kills, lambda run: run.process.kill()):
        rig.rerun_and_lose_nothing(stage)


@pytest.mark.parametrize("name", STAGES)
def test_a_full_disk(rig, disk, name):
    if not disk:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("only root can mount a disk")
    stage = STAGES[name]
    try:
        for run in rig.broken(stage, stage.full_disks, lambda run: disk.fill()):
            disk.free()
            ids = {finding["id"] for finding in run.body["findings"]}
            # Its last byte may have been written by then.
            assert run.body["ok"] or ids & {"disk-full", "disk-too-small"}, run.stderr
            assert "internal-error" not in ids and "Traceback" not in run.stderr, run.stderr
            print(sorted(ids))
            rig.rerun_and_lose_nothing(stage)
    finally:
        disk.free()


def test_two_builds_at_once_compile_once_and_one_may_be_killed(rig):
    stage = STAGES["compile"]
    rig.rerun(stage)
    for is_killed in (False, True):
        rig.undo(stage)
        rig.undo(STAGES["source"])
        runs = [rig.start(stage), rig.start(stage)]
        if is_killed:
            first = faults.until(lambda runs=runs: [r for r in runs if "compile" in r.steps], 300)
            assert first[0].reaches("compile", 1)
            first[0].process.kill()
        assert sorted(run.wait() for run in runs) == [-9 * is_killed, 0], [r.stderr for r in runs]
        assert sum("compile" in run.steps for run in runs) == 1 + is_killed
        assert rig.delivered() == rig.wheel


def test_a_clone_whose_connection_drops(kiln, standin, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file:git")
    whole = kiln("sync-submodules", *standin.flags).ok.body["outputs"]["tree"]
    dice = random.Random(SEED)
    with faults.git_server(standin.root) as server, stamina.set_testing(True, attempts=4):
        flags = ["--source", f"{server.url}/pytorch", "--commit", f"v{standin.release}"]
        for round in range(5):
            monkeypatch.setenv("TORCHKILN_HOME", str(tmp_path / str(round)))
            # The tree's own answer has kilobytes, and each submodule's some hundred bytes.
            cuts = [dice.randrange(1, most) for most in (4000, 4000, 4000, 400, 400)]
            server.cuts = [*cuts[:3], None, cuts[3], None, cuts[4]]
            assert kiln("sync-submodules", *flags).ok.body["outputs"]["tree"] == whole
        assert server.dropped == 25

        monkeypatch.setenv("TORCHKILN_HOME", str(tmp_path / "down"))
        server.cuts = [2000] * 4
        assert "the network" in kiln("sync-submodules", *flags).refused("source-unreachable")
        assert kiln("sync-submodules", *flags).ok.body["outputs"]["tree"] == whole
    assert not list(Path().glob("*/mirrors/*/objects/pack/tmp_*"))
