"""Builds with this machine's own compilers, in a private Python environment."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

from torchkiln.builders import ccache, machine, pythons, toolchain, visual_studio
from torchkiln.model.facts import Toolset
from torchkiln.model.plan import Plan, Recipe
from torchkiln.model.workspace import Workspace
from torchkiln.support import events, files, process, store
from torchkiln.support.errors import refusal

_LIBRARY_VARIABLES = ("CUDNN_LIB_DIR", "NCCL_LIB_DIR", "CMAKE_LIBRARY_PATH", "LD_LIBRARY_PATH")
_DLL_HOMES = ("CUDNN_ROOT", "CUDNN_ROOT_DIR", "CUDA_PATH", "NVTOOLSEXT_PATH", "libuv_ROOT")
_DLL_FOLDERS = ("bin", "bin/x64", "extras/CUPTI/lib64", "extras/CUPTI/libx64")
_MSVC_OPENMP = "VC/Redist/MSVC/*/x64/*.OpenMP"


class HostBuilder(machine.LocalLibraries):
    def __init__(self, plan: Plan, recipe: Recipe, workspace: Workspace) -> None:
        self._plan = plan
        self._recipe = recipe
        self._workspace = workspace
        self._record = recipe.tree.root / "session"

    def identity(self) -> dict[str, str]:
        return {}

    @cached_property
    def _env(self) -> dict[str, str]:
        recipe = self._recipe
        if not recipe.toolset:
            return recipe.env
        with files.scratch(self._workspace.scratch) as folder:
            return visual_studio.activated(recipe.toolset, recipe.env, folder) | pythons.OWN_DLLS

    def prepare(self) -> None:
        with files.scratch(self._workspace.scratch) as folder:
            run = partial(process.run, cwd=folder, env=self._env)
            toolchain.try_toolchain(self._plan, self._recipe, folder, run)
        ccache.install(self._workspace)
        base = pythons.interpreter(self._plan.target.python, self._workspace)
        store.once(self._recipe.environment, lambda: self._make_environment(base))

    def run(
        self, argv: Sequence[str], on_line: Callable[[str], None], env: Mapping[str, str]
    ) -> process.Outcome:
        recipe = self._recipe
        recipe.tree.home.mkdir(exist_ok=True)
        # Windows looks a program up on our PATH, and not on the one that it is given.
        program = pythons.of_environment(recipe.environment) if argv[0] == "python" else argv[0]
        return process.run(
            [program, *argv[1:]],
            cwd=recipe.tree.source,
            env={**self._env, **env},
            log=recipe.tree.log,
            on_line=on_line,
            record=self._record,
        )

    def open_shell(self) -> None:
        recipe = self._recipe
        recipe.tree.home.mkdir(exist_ok=True)
        env = self._env | {"TERM": os.environ.get("TERM", "dumb")}
        shell = ("cmd", "/d") if recipe.toolset else toolchain.SHELL
        subprocess.call(shell, cwd=recipe.tree.source, env=env)

    def end_leftovers(self) -> int:
        return process.end_recorded(self._record, self._recipe.tree.root)

    def library_folders(self) -> list[Path]:
        if toolset := self._recipe.toolset:
            return self._dll_folders(toolset)
        toolkit, folders = self._recipe.toolkit, self._named_folders()
        folders += [toolkit.home / name for name in toolchain.TOOLKIT_LIBRARIES] if toolkit else []
        if self._recipe.compiler:
            # A compiler outside the system's folders brings its own OpenMP.
            asked = process.run([self._recipe.compiler.cxx, "-print-file-name=libgomp.so.1"])
            folders += [Path(asked.text).parent.resolve()] if asked.text.startswith("/") else []
        return [*folders, *machine.system_library_folders()]

    def _dll_folders(self, toolset: Toolset) -> list[Path]:
        """A DLL lies in bin, apart from the .lib that the build was linked to."""
        env = self._recipe.env
        homes = [Path(env[name]) for name in _DLL_HOMES if name in env]
        homes += [
            each for folder in self._named_folders() for each in (folder, *folder.parents[:2])
        ]
        # Intel's OpenMP comes with MKL.
        homes.append(self._recipe.environment / "Library")
        folders = [home / name for home in homes for name in _DLL_FOLDERS]
        return folders + sorted(toolset.home.glob(_MSVC_OPENMP), reverse=True)

    def _named_folders(self) -> list[Path]:
        env = self._recipe.env
        named = [
            part for name in _LIBRARY_VARIABLES for part in env.get(name, "").split(os.pathsep)
        ]
        return [Path(part) for part in named if part]

    def _make_environment(self, base: Path) -> store.Stored:
        recipe, version = self._recipe, self._plan.target.python
        python = pythons.create_environment(base, version, recipe.environment, self._workspace)
        events.step("image", f"installing {' '.join(recipe.build_requires)}")
        outcome = pythons.pip_install(python, recipe.build_requires)
        if not outcome.ok:
            raise refusal(
                "build-requires-unavailable",
                f"pip could not install what the build needs under Python {version}.",
                "Check the network and your pip configuration, or try another --python.",
                outcome.tail[-15:],
            )
        return store.Stored(python)
