"""What all builders ask of a toolchain, wherever it runs."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from torchkiln.builders.base import Recipe
from torchkiln.support.errors import refusal
from torchkiln.support.process import Outcome, shell_quoted

# Without start-up files, which would change the variables.
SHELL = ("bash", "--norc", "--noprofile")
TOOLKIT_LIBRARIES = ("lib64", "lib", "extras/CUPTI/lib64")


def compile_command(recipe: Recipe) -> list[str]:
    """For gcc and clang."""
    env = recipe.env
    return [
        env.get("CXX", "c++"),
        *_words(env.get("CXXFLAGS", "")),
        *_words(env.get("LDFLAGS", "")),
    ]


def try_toolchain(
    recipe: Recipe, cxx: list[str], folder: Path, run: Callable[[Sequence[str]], Outcome]
) -> None:
    """Compiles a line in `folder`, since a toolchain that is present may still not work."""
    programs = {"trial.cpp": (cxx, "#include <string>\nint main() {}")}
    if recipe.target.has_cuda:
        nvcc = [recipe.env["CUDACXX"], "-ccbin", recipe.env.get("CUDAHOSTCXX", cxx[0]), "-c"]
        nvcc.append(f"-arch={recipe.arch[0].codes[0]}")
        programs["trial.cu"] = (nvcc, "__global__ void kernel() {}")
    for name, (argv, code) in programs.items():
        (folder / name).write_text(code + "\n")
        if not (outcome := run([*argv, name])).ok:
            raise refusal(
                "toolchain-broken",
                f"{argv[0]} cannot compile a one-line program.",
                "Correct the compiler flags given with --env, or try another --builder. If files "
                "of the workspace's own tools are gone, run `torchkiln clean --also tools`.",
                [shell_quoted([*argv, name]), *outcome.tail[:15]],
            )


def cached_folders(listing: Iterable[str]) -> list[Path]:
    """Where the loader looks when a file does not say, from the lines of `ldconfig -p`."""
    cached = (Path(line.partition(" => ")[2]).parent for line in listing if " => " in line)
    return list(dict.fromkeys([*cached, *map(Path, ("/lib64", "/usr/lib64", "/lib", "/usr/lib"))]))


def _words(flags: str) -> list[str]:
    try:
        return shlex.split(flags)
    except ValueError as problem:
        message = f"The compiler flags {flags!r} cannot be read: {problem}."
        raise refusal("toolchain-broken", message, "Close their quotes.") from None
