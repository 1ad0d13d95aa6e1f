"""The `torchkiln` command: the same tasks as `invoke`, with no project needed."""

import sys
from collections.abc import Sequence
from importlib import metadata
from typing import NoReturn

from invoke.collection import Collection
from invoke.exceptions import Exit, ParseError
from invoke.program import Program

from torchkiln.cli import tasks
from torchkiln.cli.flags import FLAGS


class _Program(Program):
    def parse_core(self, argv: list[str] | None) -> None:
        try:
            super().parse_core(argv)
        except ParseError as problem:
            self._refuse(problem)
        self.config.update(torchkiln_argv=self.argv[1:])

    def parse_tasks(self) -> None:
        try:
            super().parse_tasks()
        except ParseError as problem:
            self._refuse(problem)

    def print_help(self) -> None:
        # Invoke's own lists its flags for shells and sudo first, and none of them applies.
        print("Usage: torchkiln TASK [--flags]; torchkiln TASK --help lists a task's flags.\n")
        self.list_tasks()

    def _refuse(self, problem: ParseError) -> NoReturn:
        from torchkiln.cli.execute import conclude
        from torchkiln.support.errors import did_you_mean, refusal

        names = [name.replace("_", "-") for name in tasks.__all__]
        word = "".join(str(problem).split("'")[1:2])
        others = [known for known in [*names, *(f"--{flag}" for flag in FLAGS)] if known != word]
        fix = did_you_mean(word, others) + "--help after a task lists its flags."

        def action(_: object) -> None:
            raise refusal("usage", str(problem), fix)

        task = next((each for each in self.argv if each in names), "")
        raise Exit(code=conclude(task, "--json" in self.argv, action))


def run(args: Sequence[str]) -> int:
    collection = Collection(*(getattr(tasks, name) for name in tasks.__all__))
    version = metadata.version("torchkiln")
    try:
        _Program(version, collection, "torchkiln", binary="torchkiln").run(["torchkiln", *args])
    except SystemExit as end:
        return int(end.code or 0)
    return 0


def main() -> NoReturn:
    sys.exit(run(sys.argv[1:]))
