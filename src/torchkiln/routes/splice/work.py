"""The splice route's work. All of it can refuse, so all of it is done in `prepare`."""

import re
from dataclasses import replace
from pathlib import Path
from textwrap import shorten

from torchkiln.catalog import graft
from torchkiln.formats.content import Edited, File
from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.results import Compile, Finding, info, warning
from torchkiln.routes.base import Plan
from torchkiln.routes.official import OfficialBase
from torchkiln.routes.splice import macros
from torchkiln.routes.splice.affected import Sources, Unit
from torchkiln.routes.splice.compiler import Compiles, compiler_for
from torchkiln.routes.splice.join import Joined, Joiner
from torchkiln.routes.splice.objects import Comparison
from torchkiln.routes.splice.refusals import Unsafe, unsafe
from torchkiln.routes.splice.trees import Trees
from torchkiln.routes.splice.unpacked import LIBRARIES, Unpacked
from torchkiln.routes.work import RepackInput
from torchkiln.support import events, files

_SHOWN, _WIDTH = 10, 200


class SpliceWork:
    cost: Compile | None = None

    def __init__(self, plan: Plan, jobs: int, will_smoke: bool) -> None:
        self._plan, self._facts, self._jobs = plan, plan.facts, jobs
        self._base = OfficialBase(plan, will_smoke)
        self._joined: dict[str, Joined] = {}
        self._tools: dict[str, str] = {}

    def prepare(self) -> str:
        facts = self._facts
        with files.scratch(facts.workspace.scratch) as scratch:
            official = self._official = Unpacked(self._base.wheel, facts.workspace)
            trees = Trees(facts, official, scratch)
            trees.require_release()
            self._overlay = self._python_files() | trees.shipped_files()
            trees.write()
            sources = Sources(trees, official)
            units = sources.units()
            headers = sources.unread_headers(units)
            if units or headers:
                self._splice(trees, sources, units, headers)
        events.report(*self._findings())
        records = {name: each.record for name, each in self._joined.items()}
        return fingerprint(official.wheel.identity, [each.key for each in facts.patches], records)

    def _python_files(self) -> dict[str, bytes | None]:
        patches = [
            replace(
                patch, paths=tuple(p for p in patch.paths if graft.judge(p).action != "compile")
            )
            for patch in self._facts.patches
        ]
        overlay, findings = self._base.patched(patches)
        events.report(*(each for each in findings if each.id != "graft-changes-nothing"))
        return overlay

    def _splice(
        self, trees: Trees, sources: Sources, units: list[Unit], headers: list[Unit]
    ) -> None:
        official, facts = self._official, self._facts
        compiler = compiler_for(official, facts, self._plan.target)
        compiles = Compiles(compiler, official, facts, sources.needs_mkl([*units, *headers]))
        flags = [flag for unit in [*units, *headers] for flag in compiles.flags(unit)]
        macros.require_known(trees, sources.texts, units, flags)
        try:
            comparison = Comparison(trees, official, compiler, compiles, self._jobs)
            compared = comparison.run(units, headers)
            self._joined = Joiner(official, compiler, facts.workspace).run(compared)
        except Unsafe as problem:
            text = f"{problem.symbol} {problem.reason}"
            text = re.sub(r"\b_Z[\w.]*\w", lambda name: compiler.demangled([name[0]])[0], text)
            raise unsafe(text, [compiles.command(unit) for unit in units]) from None
        self._tools = {"gcc": compiler.banner}

    def _findings(self) -> list[Finding]:
        findings = []
        if self._facts.source.is_taken_for_release:
            message = (
                f"The source is taken for torch {self._facts.source.release}. Its headers, its "
                "Python files and the files that were compiled are the official ones. A change "
                "to any other file of it is not in the wheel."
            )
            findings.append(info("splice-source-assumed", message))
        changes = [
            f"{library}: {how} {name}"
            for library, each in self._joined.items()
            for how, names in {
                "replaced": [row["function"] for row in each.record["replaced"]],
                "added": each.record["added"],
                "removed": each.record["removed"],
            }.items()
            for name in names
        ]
        if not changes:
            message = "The patches change no object code, so the libraries are the official ones."
            return [*findings, warning("splice-changes-nothing", message, "Check the patches.")]
        # The shortest first: the rest are mostly templates that the compiler inlined differently.
        shown = [shorten(each, _WIDTH) for each in sorted(changes, key=len)[:_SHOWN]]
        message = f"Spliced into {', '.join(self._joined)}. The provenance lists each function."
        return [*findings, info("splice-done", message, evidence=shown)]

    def run(self) -> RepackInput:
        whole = self._base.to_repack(self._overlay)
        instead = {
            f"{LIBRARIES}/{name}": Edited(File(self._official.library_path(name)), each.edits)
            for name, each in self._joined.items()
        }
        records = {f"{LIBRARIES}/{name}": each.record for name, each in self._joined.items()}
        return replace(
            whole,
            search=replace(whole.search, instead=instead),
            provenance=whole.provenance | {"spliced": records, "toolchain": self._tools},
        )

    def library_folders(self) -> list[Path]:
        return []
