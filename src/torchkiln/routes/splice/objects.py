"""Compiles each affected file before and after the patches, and checks the first."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from torchkiln.formats.elf_object import read_object
from torchkiln.routes.splice import match
from torchkiln.routes.splice.affected import Unit
from torchkiln.routes.splice.compiler import CompileError, Compiler, Compiles
from torchkiln.routes.splice.guard import Compared
from torchkiln.routes.splice.pieces import pieces_of
from torchkiln.routes.splice.refusals import Unsafe, not_the_release, unsafe
from torchkiln.routes.splice.trees import Trees
from torchkiln.routes.splice.unpacked import Unpacked
from torchkiln.support import events
from torchkiln.support.errors import Refusal, refusal

_SHOWN = 30


class Comparison:
    def __init__(
        self, trees: Trees, official: Unpacked, compiler: Compiler, compiles: Compiles, jobs: int
    ) -> None:
        self._trees, self._official, self._jobs = trees, official, jobs
        self._compiler, self._compiles = compiler, compiles
        self._before, self._after = trees.before.parent, trees.after.parent

    def run(self, units: Sequence[Unit], headers: Sequence[Unit]) -> list[Compared]:
        """Of the headers, only the syntax is checked."""
        compiles, touched = self._compiles, {change.path for change in self._trees.changes}
        for folder in (self._before, self._after):
            compiles.lay_out(folder, [*units, *headers])
        events.step(
            "splice", f"compiling {', '.join(map(str, [*units, *headers]))}, before and after"
        )
        # An error in the patches must not wait for other files to be optimised.
        order = sorted(units, key=lambda unit: unit.path not in touched)
        waiting = {unit.path: unit for unit in order[self._jobs :] if unit.path in touched}
        started = {unit.path for unit in order[: self._jobs]}
        checked = [*headers, *(unit for path, unit in waiting.items() if path not in started)]
        jobs = [partial(compiles.object_file, unit, self._after) for unit in order]
        jobs += [partial(compiles.object_file, unit, self._before) for unit in order]
        try:
            checks = [partial(compiles.check_syntax, unit, self._after) for unit in checked]
            compiles.run_all(checks, self._jobs)
            made = compiles.run_all(jobs, self._jobs)
        except CompileError as problem:
            raise self._explained(problem) from None
        pairs = dict(zip(order, zip(made[len(order) :], made, strict=False), strict=True))
        events.step("splice", "comparing the object code with the official libraries")
        return [self._compared(unit, *pairs[unit]) for unit in units]

    def _explained(self, problem: CompileError) -> Refusal:
        """Compiles again without `#line`, so that the lines are those of the patched files."""
        unit = problem.unit
        self._trees.write_changes(keep_numbers=False)

        def errors(is_patched: bool) -> list[str]:
            try:
                self._compiles.check_syntax(unit, self._after if is_patched else self._before)
            except CompileError as found:
                return found.lines[-_SHOWN:]
            return []

        jobs = [partial(errors, is_patched=False), partial(errors, is_patched=True)]
        before, after = self._compiles.run_all(jobs, self._jobs)
        if before:
            why = _first_error(before)
            return unsafe(f"{unit} does not compile by itself, even unpatched: {why}", before)
        if not after:
            return unsafe(f"the compiler failed on {unit}", problem.lines[-_SHOWN:])
        return refusal(
            "patch-does-not-compile",
            f"With the patches, {unit} does not compile: {_first_error(after)}",
            "Correct the patch.",
            after,
        )

    def _compared(self, unit: Unit, before: Path, after: Path) -> Compared:
        library = self._official.libraries[unit.library]
        old, disassemble = read_object(before), partial(self._compiler.instructions, self._before)
        try:
            found = match.find(old, unit.file_name, library, disassemble)
        except Unsafe as problem:
            raise not_the_release(
                f"Without the patches, {self._compiler.demangled([problem.symbol])[0]} of {unit} "
                f"{problem.reason}. The source, a macro or the compiler is not the official one.",
                [
                    f"Official: gcc {self._official.compiler}",
                    f"Here: gcc {self._compiler.banner}",
                    self._compiles.command(unit),
                ],
            ) from None
        return Compared(unit, pieces_of(old), pieces_of(read_object(after)), found)


def _first_error(lines: list[str]) -> str:
    return next((line for line in lines if "error" in line), lines[-1])
