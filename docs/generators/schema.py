"""The config's JSON schema, for editors. It checks keys and types; torchkiln checks values."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from generators.keys import meanings
from torchkiln.builders.table import BUILDERS
from torchkiln.model import values
from torchkiln.model.config import AUTO, Config
from torchkiln.routes.table import ROUTES

Schema = dict[str, Any]
_TEXT = {"type": "string"}
# What a validator takes besides the field's own type.
_ALSO = {
    values.Several.func: lambda schema: schema["items"],
    values.Words.func: lambda schema: _TEXT,
    values.OrItsUrl.func: lambda schema: _TEXT,
    values.OrWhole.func: lambda schema: {"type": ["integer", "boolean"]},
}
# These read a value by themselves, so pydantic does not know its type.
_PLAIN = {
    values.FilePath.__metadata__[0].func: _TEXT,
    values.Archs.__metadata__[0].func: {"anyOf": [_TEXT, {"type": "array", "items": _TEXT}]},
}


class _AsTyped(GenerateJsonSchema):
    def function_before_schema(self, schema: Schema) -> Schema:
        own = self.generate_inner(schema["schema"])
        also = _ALSO.get(schema["function"]["function"])
        return {"anyOf": [own, also(own)]} if also else own

    def function_plain_schema(self, schema: Schema) -> Schema:
        return dict(_PLAIN[schema["function"]["function"]])

    def nullable_schema(self, schema: Schema) -> Schema:
        # TOML has no null.
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Schema) -> Schema:
        # Most defaults depend on the commit, so the descriptions state them.
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Schema) -> bool:
        return False

    def model_schema(self, schema: Schema) -> Schema:
        table = super().model_schema(schema)
        for key, meaning in meanings(schema["cls"]).items():
            table["properties"][key]["description"] = meaning
        return table


def text() -> str:
    schema = Config.model_json_schema(schema_generator=_AsTyped)
    build = schema["$defs"]["BuildConfig"]["properties"]
    build["builder"]["enum"] = [AUTO, *BUILDERS]
    build["route"]["enum"] = [AUTO, *ROUTES]
    head = {"$schema": _AsTyped.schema_dialect}
    return json.dumps(head | schema | {"title": "A config of torchkiln"}, indent=2) + "\n"
