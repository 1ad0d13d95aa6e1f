"""`edit`, `save` and `rebase`: the checkout or the patches, and what to type next."""

from pathlib import Path

from torchkiln import api
from torchkiln.cli.report import Row, Tables, short_path, source_rows
from torchkiln.source.series.record import Origin
from torchkiln.support.process import shell_quoted


def edit(result: api.EditResult) -> Tables:
    yield source_rows(result.details.facts)
    source, flags = ["--source", short_path(result.checkout)], result.details.origin.flags
    yield [
        ("checkout", short_path(result.checkout)),
        ("try it", shell_quoted(["torchkiln", "build", *source, "--dirty", *flags])),
        ("keep it", shell_quoted(["torchkiln", "save", *source])),
    ]


def save(result: api.SaveResult) -> Tables:
    yield [("saved", f"{short_path(each.path)}: {each.subject}") for each in result.patches]
    yield [_build_it(result.details.origin, result.details.folder)]


def rebase(result: api.RebaseResult) -> Tables:
    yield [(each.status, f"{short_path(each.path)}: {each.subject}") for each in result.patches]
    if result.checkout:
        yield [("checkout", str(result.checkout))]
    elif any(each.status != "dropped" for each in result.patches):
        yield [_build_it(result.details.origin, result.details.folder)]


def _build_it(origin: Origin, folder: Path) -> Row:
    flags = {
        "--source": origin.url and short_path(origin.url),
        "--commit": origin.commit if origin.ref == "HEAD" else origin.ref,
        "--base-wheel": origin.base_wheel and short_path(origin.base_wheel),
        "--patch": short_path(folder),
    }
    words = [word for flag, value in flags.items() if value for word in (flag, value)]
    return "build it", shell_quoted(["torchkiln", "build", *words, *origin.flags])
