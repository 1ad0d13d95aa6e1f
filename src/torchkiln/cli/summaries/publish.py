"""`publish`: the wheels in the index, and the lines that install them."""

from torchkiln import api
from torchkiln.cli.report import Tables, short_path


def show(result: api.PublishResult) -> Tables:
    out = result.details
    yield [
        ("published" if each.is_new else "was there", short_path(each.path))
        for each in result.published
    ]
    for each in result.install:
        yield [("install", each.pip), ("or", each.uv)]
    yield [("to share", f"serve {out} with any web server, and put its URL for {out.as_uri()}")]
