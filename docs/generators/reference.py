"""The page of tasks, flags, config keys, variables, the workspace's parts and limits."""

from collections.abc import Iterator, Sequence

from generators.keys import meanings
from generators.markdown import codes, document, table
from torchkiln.cli.flags import FLAGS, STAGE_FLAGS, VARIABLES, spelt
from torchkiln.cli.specs import TASKS, forms_of
from torchkiln.config.load import FLAG_KEYS
from torchkiln.model.config import Config, PackageConfig, Section
from torchkiln.support import bounds
from torchkiln.workspace.inventory import PARTS

_REMOVED_BY = {
    "always": "`clean`",
    "with all": "`--also NAME` or `all`",
    "by name": "`--also NAME`",
}


def page() -> str:
    flags = [
        (f"`{spelt(name)}`", "yes" if name in STAGE_FLAGS else "", flag.help)
        for name, flag in FLAGS.items()
    ]
    parts = [(f"`{p.name}`", codes(p.folders), _REMOVED_BY[p.removed], p.cost) for p in PARTS]
    limits = [each for each in vars(bounds).values() if isinstance(each, bounds.Bound)]
    return document(
        [
            "# Tasks, flags and keys",
            "[Commands](commands.md) has the exit codes and the JSON.",
            "## Tasks",
            table(["Example", "Does", "Flags, besides `--json`"], _tasks()),
            "## Flags",
            table(["Flag", "A stage flag", "Meaning"], flags),
            "## Config keys",
            "[Config](config.md) says how they combine with flags.",
            *_keys(),
            "## Variables",
            table(["Variable", "Meaning"], [(f"`{n}`", text) for n, text in VARIABLES.items()]),
            "## Parts of the workspace",
            table(["Part", "Folders", "Removed by", "Removing it costs"], parts),
            "## Limits",
            "Past one, the error is [`input-too-large`](findings-plans.md#input-too-large).",
            table(["Of", "At most"], [(b.what[0].upper() + b.what[1:], str(b)) for b in limits]),
        ]
    )


def _tasks() -> Iterator[Sequence[str]]:
    for form in (form for name in TASKS for form in forms_of(name)):
        shared = STAGE_FLAGS if set(STAGE_FLAGS) <= set(form.flags) else ()
        own = [f"`--{flag}`" for flag in form.flags if flag not in shared]
        flags = ", ".join(["The stage flags", *own] if shared else own)
        yield f"`{form.example_for('torchkiln')}`", form.summary, flags


def _keys() -> Iterator[str]:
    flags = {key: f"`--{flag}`" for flag, key in FLAG_KEYS.items()}
    flags["packages", "name"] = flags["packages", "url"] = "`--package`"
    sections = {name: type(each) for name, each in Config() if isinstance(each, Section)}
    sections["packages"] = PackageConfig
    for name in sorted(sections, key=lambda name: name not in ("source", "matrix")):
        yield f"### `[[{name}]]`" if name == "packages" else f"### `[{name}]`"
        texts = meanings(sections[name])
        keys = [field.alias for field in sections[name].model_fields.values()]
        rows = [(f"`{key}`", flags.get((name, key), ""), texts[key]) for key in keys]
        yield table(["Key", "Flag", "Meaning"], rows)
