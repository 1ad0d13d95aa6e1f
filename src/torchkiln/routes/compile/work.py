"""The compile route: from the assembled source to a raw wheel."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from torchkiln.catalog import build as catalog
from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.results import Compile
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.repack.closure import Search
from torchkiln.repack.library_folders import Folder
from torchkiln.routes import provenance
from torchkiln.routes.base import Plan
from torchkiln.routes.compile import mkl
from torchkiln.routes.compile.attempts import compile_wheel
from torchkiln.routes.compile.farm import Farm
from torchkiln.routes.compile.linked import linked_versions
from torchkiln.routes.compile.route import CompileRoute
from torchkiln.routes.compile.run import Run
from torchkiln.routes.compile.tally import Tally
from torchkiln.routes.work import RepackInput
from torchkiln.source.assemble import assemble
from torchkiln.source.git import checkout
from torchkiln.source.git.repository import Repository
from torchkiln.support import events, files, store
from torchkiln.workspace.tree_state import TreeState

_CMAKE_INPUTS = (".cmake", ".in", ".bzl")


class CompileWork:
    def __init__(self, plan: Plan) -> None:
        assert isinstance(plan.route, CompileRoute)
        self._tally: Tally | None = None
        self._plan = plan
        self._route = plan.route
        self._recipe = recipe = plan.route.recipe
        self._workspace = recipe.workspace
        self._commit = assemble(plan.facts, plan.route.skip_submodules, unread=plan.route.unread)
        self._runner = recipe.builder.runner(recipe)
        contents = Repository(self._workspace.assembly)("rev-parse", f"{self._commit}^{{tree}}")
        places = recipe.tree.root.name, recipe.environment.name
        self._key = fingerprint(*places, contents, *self._runner.identity().values())

    @property
    def cost(self) -> Compile | None:
        return self._tally.total() if self._tally else None

    def prepare(self) -> str:
        if not store.find(self._workspace.stage("raw", self._key)):
            self._runner.prepare()
        return self._key

    def prepare_builder(self) -> Path:
        """Gives the build's Python environment."""
        self._runner.prepare()
        return self._recipe.environment

    def raw_wheel(self) -> Path:
        folder = self._workspace.stage("raw", self._key)
        return store.once(folder, lambda: self._compile(folder)).path

    def run(self) -> RepackInput:
        record = provenance.of_plan(self._plan, self._commit)
        record["toolchain"] |= self._runner.identity()
        record["source_changes"] = self._source_changes()
        folders = [Folder(path, self._runner) for path in self._runner.library_folders()]
        search = Search(last=folders, linked_in=self._runner)
        commit = self._plan.facts.source.commit
        takes_from_pip = self._plan.packing.cuda_libs == "pip"
        linked = linked_versions(self._recipe, self._runner) if takes_from_pip else {}
        wheel = TorchWheel(self.raw_wheel())
        if mkl.is_linked(self._recipe) and not self._recipe.environment.is_dir():
            self._runner.prepare()  # `clean` has removed it, and MKL's licence with it.
        licences = mkl.licence_files(self._recipe)
        return RepackInput(wheel, search, record, commit, linked=linked, licences=licences)

    def library_folders(self) -> list[Path]:
        return self._runner.library_folders()

    def _source_changes(self) -> list[dict[str, str]]:
        """Those that were made: a patch may have changed the file first."""
        git = Repository(self._workspace.assembly)
        return [
            {"path": each.path, "why": each.why}
            for each in self._route.rewrites
            if git.read(self._commit, each.path) == f"{each.new}\n".encode()
        ]

    def open_shell(self) -> None:
        command = " ".join(["python", *self._recipe.command, "dist"])
        events.step("shell", f"`{command}` builds. The next build discards edits: save a patch")
        self._runner.prepare()
        with self._checked_out() as state:
            # What is run by hand may configure the tree in any way.
            state.configured = None
            state.save()
            self._runner.open_shell()

    def _compile(self, folder: Path) -> store.Stored:
        with self._checked_out() as state:
            tally, route = Tally(self._recipe), self._route
            self._tally = tally
            farm = Farm.reach(route.farm, self._recipe, route.jobs) if route.farm else None
            patches = self._plan.facts.patches
            wheel = compile_wheel(Run(self._recipe, self._runner, state, tally, farm, patches))
            return store.Stored(Path(shutil.move(wheel, folder)))

    @contextmanager
    def _checked_out(self) -> Iterator[TreeState]:
        tree = self._recipe.tree
        with files.locked(tree.root):
            tree.source.mkdir(parents=True, exist_ok=True)
            if ended := self._runner.end_leftovers():
                events.step("compile", f"ended {ended} processes that a killed run left working")
            state = TreeState.load(tree)
            if state.running_since:
                events.step("compile", "carrying on where the last run stopped")
            state.drop_half_written()
            if state.builder != self._runner.identity():
                # ninja does not notice another compiler at the same path.
                files.remove(tree.build)
                state.builder, state.configured = self._runner.identity(), None
            self._bring_up_to_date(state)
            if mkl.is_linked(self._recipe):
                mkl.link_into_tree(self._recipe)
            yield state

    def _bring_up_to_date(self, state: TreeState) -> None:
        source = self._recipe.tree.source
        git = checkout.check_out(
            self._workspace.assembly, self._commit, source, [self._plan.version]
        )
        changes = checkout.changes(git, state.commit or self._commit, self._commit)
        if changes is None or any(_affects_configure(status, path) for status, path in changes):
            state.configured = None
        state.commit = self._commit
        mirrored = [] if state.configured else catalog.mirrored()
        checkout.remove_untracked(git, [*catalog.copied(), *mirrored])


def _affects_configure(status: str, path: str) -> bool:
    """Whether CMake must run afresh for a changed file. It finds many sources by glob."""
    name = PurePosixPath(path)
    if name.name == "CMakeLists.txt" or name.suffix in _CMAKE_INPUTS:
        return True
    return path == "setup.py" or path.startswith("tools/setup_helpers/") or status != "M"
