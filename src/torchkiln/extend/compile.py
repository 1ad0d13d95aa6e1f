"""Compiles a package against a torch wheel, with the tools of that torch."""

import re
import shlex
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath

from torchkiln.builders import ccache, conda_forge, pythons
from torchkiln.builders.wheelhouse import Supply
from torchkiln.catalog import conda
from torchkiln.diagnose.log import diagnose_file
from torchkiln.extend.base import survey
from torchkiln.extend.plan import PackagePlan
from torchkiln.extend.tools import TORCH_SITE
from torchkiln.extend.work import Raw
from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.results import error
from torchkiln.model.workspace import Workspace, ccache_program
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.packages.wheel import PackageWheel
from torchkiln.repack.closure import Search
from torchkiln.repack.library_folders import Folder
from torchkiln.routes import provenance
from torchkiln.smoke.with_torch import link_torch
from torchkiln.source.assemble import assemble
from torchkiln.source.git import checkout
from torchkiln.source.git.repository import Repository
from torchkiln.support import events, files, offline, offline_items, store
from torchkiln.support.errors import Failure, failure, refusal
from torchkiln.support.process import Outcome
from torchkiln.support.secrets import mask_env
from torchkiln.workspace.tree_state import TreeState

# All of torch that a compile reads. Its libraries it only links to, by name.
_INTERFACE = ("torch/include/", "torch/share/", "torch/utils/cpp_extension.py")
_ABI_FLAG = re.compile(r"-D_GLIBCXX_USE_CXX11_ABI=\d")
_NINJA_STEP = re.compile(r"\[(\d+)/(\d+)\] ")


class CompileWork:
    def __init__(self, plan: PackagePlan) -> None:
        assert plan.tools
        self._plan = plan
        self._facts = plan.origin.facts
        self._tools = plan.tools
        self._recipe = plan.tools.recipe
        self._workspace = self._recipe.workspace
        self._glibc = conda.oldest_glibc() if plan.base.target.system == "linux" else None

    def get_source(self) -> None:
        self._commit = assemble(self._facts, ())

    def prepare(self) -> None:
        self._runner = self._recipe.builder.runner(self._recipe)
        self._runner.prepare()
        self._libraries = self._install_libraries(self._workspace)

    def key(self, torch: TorchWheel) -> str:
        members = sorted(torch.members.items())
        return fingerprint(
            self._recipe.tree.root.name,
            self._recipe.environment.name,
            Repository(self._workspace.assembly)("rev-parse", f"{self._commit}^{{tree}}"),
            self._runner.identity(),
            self._libraries,
            [(name, member.info.CRC) for name, member in members if name.startswith(_INTERFACE)],
            survey(torch, self._workspace).cxx11_abi,
            torch.target.cuda,
        )

    def run(self, torch: TorchWheel) -> Raw:
        key = self.key(torch)
        folder = self._workspace.stage("raw", key)
        wheel = store.once(folder, lambda: self._compile(torch, key, folder)).path
        record = provenance.of_source(self._facts, self._commit)
        record |= provenance.of_tooling(self._tools.route.tooling)
        record["toolchain"] = record["toolchain"] | self._runner.identity()
        search = Search(
            first=list(map(Folder, self._tools.library_folders)),
            last=[Folder(path, self._runner) for path in self.library_folders()],
            linked_in=self._runner,
            torch=torch,
        )
        return Raw(PackageWheel(wheel), search, record)

    def library_folders(self) -> list[Path]:
        return self._runner.library_folders()

    def supplies(self, folder: offline.Folder) -> Iterator[Supply]:
        yield Supply(offline_items.ccache(), ccache.install)
        yield from self._recipe.builder.supplies(self._recipe, folder)
        if specs := self._tools.libraries:
            item = offline_items.conda_packages(specs, self._glibc, None, None)
            yield Supply(item, self._install_libraries)

    def requires(self) -> list[str]:
        origin, companion = self._plan.origin, self._plan.origin.package.companion
        return list(companion.requires if companion else origin.project.requires)

    def _install_libraries(self, workspace: Workspace) -> dict[str, str]:
        """Beside ccache, where every builder sees them. Gives their versions."""
        specs, name = self._tools.libraries, self._tools.prefix
        prefix, seen = workspace.tools / name, self._recipe.seen.tools / name

        def install() -> store.Stored:
            events.step("image", f"installing {', '.join(specs)} from conda-forge")
            try:
                found = conda_forge.install(
                    specs, prefix, workspace, glibc=self._glibc, seen_at=seen
                )
            except conda_forge.Unavailable as problem:
                message = f"conda-forge cannot supply {', '.join(specs)}."
                fix = f"Check the network. {conda_forge.MIRROR_HINT}"
                raise refusal("toolchain-unavailable", message, fix, problem.lines) from None
            files.write_whole(prefix / "installed", "")
            return store.Stored(prefix / "installed", notes=found)

        return store.once(prefix, install).notes if specs else {}

    def _compile(self, torch: TorchWheel, key: str, folder: Path) -> store.Stored:
        tree, python = self._recipe.tree, self._recipe.target.python
        with files.locked(tree.root):
            state = self._check_out(key)
            base = pythons.interpreter(python, self._workspace)
            create = partial(pythons.create_environment, base, python, workspace=self._workspace)
            try:
                link_torch(torch, create, tree.root / TORCH_SITE, self._workspace)
                outcome = self._build(state, self._compiler_variables(torch))
            finally:
                # Or it would keep gigabytes alive that `clean` means to free.
                files.remove(tree.root / TORCH_SITE)
            if not outcome.ok:
                raise self._explained(outcome)
            wheels = sorted((tree.source / "dist").glob("*.whl"))
            if len(wheels) != 1:
                message = f"The build left {len(wheels)} wheels instead of one."
                raise failure("package-failed", message, f"See {tree.log}.")
            return store.Stored(Path(shutil.move(wheels[0], folder)))

    def _check_out(self, key: str) -> TreeState:
        tree = self._recipe.tree
        tree.source.mkdir(parents=True, exist_ok=True)
        self._runner.end_leftovers()
        state = TreeState.load(tree)
        git = checkout.check_out(
            self._workspace.assembly, self._commit, tree.source, [self._plan.name]
        )
        stale = [
            tree.source / "dist",
            *tree.source.glob("build/bdist.*"),
            *tree.source.glob("build/lib*"),
        ]
        if state.configured != key:
            # setuptools overlooks changed headers and flags, and ships the files of earlier builds.
            checkout.remove_untracked(git, ["."])
            stale += tree.source.glob("build/temp.*")
        for path in stale:
            files.remove(path)
        state.commit, state.configured = self._commit, key
        return state

    def _compiler_variables(self, torch: TorchWheel) -> dict[str, str]:
        recipe, env = self._recipe, self._recipe.env
        if recipe.target.system == "windows":
            return {}
        # The wheel says which ABI it has. A plan only knows which is usual.
        abi = survey(torch, self._workspace).cxx11_abi
        flag = "" if abi is None else f"-D_GLIBCXX_USE_CXX11_ABI={int(abi)}"
        # In a recent setuptools these replace Python's own flags, which optimise.
        variables = {
            name: " ".join(
                filter(None, ["-O2 -DNDEBUG", flag, _ABI_FLAG.sub("", env.get(name, "")).strip()])
            )
            for name in ("CFLAGS", "CXXFLAGS")
        }
        # setuptools knows no launcher, and torch takes CXX for one program's name.
        compiler, launcher = env.get("CXX", "c++"), recipe.seen.tools / ccache_program(False)
        script = PurePath("cached", PurePath(compiler.split()[0]).name)
        text = f'#!/bin/sh\nexec {shlex.quote(str(launcher))} {compiler} "$@"\n'
        files.write_whole(recipe.tree.root / script, text)
        (recipe.tree.root / script).chmod(0o755)
        return variables | {
            "CXX": str(recipe.seen.tree / script),
            "CMAKE_CXX_COMPILER_LAUNCHER": "",
        }

    def _build(self, state: TreeState, variables: dict[str, str]) -> Outcome:
        recipe, log = self._recipe, self._recipe.tree.log
        jobs = recipe.env["MAX_JOBS"]
        variables = {"CMAKE_BUILD_PARALLEL_LEVEL": jobs} | variables
        shown = mask_env(recipe.env | variables).items()
        files.write_whole(log, "".join(f"=== {name}={text}\n" for name, text in shown))
        events.step("compile", f"{self._plan.name}, {jobs} jobs; the log is {log}")

        def show(line: str) -> None:
            if step := _NINJA_STEP.match(line):
                events.progress(self._plan.name, int(step[1]), int(step[2]))

        state.start()
        started = time.monotonic()
        try:
            outcome = self._runner.run(["python", *recipe.command, "dist"], show, variables)
            state.running_since = None
            return outcome
        finally:
            state.seconds += time.monotonic() - started
            state.save()

    def _explained(self, outcome: Outcome) -> Failure:
        log = self._recipe.tree.log
        diagnosis = diagnose_file(log)
        where = f" Its first error is at {diagnosis.place}." if diagnosis.place else ""
        failed = error(
            "package-failed",
            f"The build ended with exit code {outcome.code}.{where}",
            f"See {log}. Correct the package's `patches`, `commit` or `env`, and run the same "
            "command again: torch and what was compiled are kept.",
            diagnosis.error.evidence if diagnosis.error else outcome.tail[-15:],
        )
        cause = [replace(diagnosis.cause, severity="info", evidence=())] if diagnosis.cause else []
        return Failure(failed, *cause)
