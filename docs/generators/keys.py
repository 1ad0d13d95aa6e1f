"""What each config key means: the text that follows its field."""

import ast
import inspect
from itertools import pairwise

from torchkiln.model.config import Section


def meanings(section: type[Section]) -> dict[str, str]:
    [body] = ast.parse(inspect.getsource(section)).body
    return {
        field.target.id.replace("_", "-"): " ".join(following.value.value.split())
        for field, following in pairwise(body.body)
        if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr)
    }
