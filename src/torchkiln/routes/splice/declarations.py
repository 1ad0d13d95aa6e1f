"""Tells whether a header's change is confined to functions that can only be used by name.

A file that never names them compiles to what it did. This reads tokens and knows little C++, so
whatever it is unsure of counts as a change for every file that includes the header.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

_TOKEN = re.compile(
    r"//(?:\\\n|[^\n])*|/\*.*?\*/|(?P<token>^[ \t]*#(?:\\\n|[^\n])*"
    r'|\bR"(?P<end>[^(\s]*)\(.*?\)(?P=end)"|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])+\''
    r"|\w+|::|->|&&|\+\+|--|\|\||<<|[-+*/%&|^<>=!]=|\S)",
    re.DOTALL | re.MULTILINE,
)
_WORD = re.compile(r"[A-Za-z_]\w*")
_MACRO = re.compile(r"[A-Z][A-Z0-9]*_[A-Z0-9_]+|[A-Z]{4,}|__\w+")
_HARMLESS_MACRO = re.compile(r"\w+_API|C10_(NODISCARD|ALWAYS_INLINE|HOST_DEVICE|EXPORT)")
_NOT_BY_NAME = {"virtual", "operator", "friend", "typedef", "using", "~", "[", "="}
_AFTER_PARAMETERS = {"const", "noexcept", "&", "&&"}
_ONE_FOR_EACH_FILE = {"static", "inline", "constexpr", "template", "C10_ALWAYS_INLINE"}
_TYPES = {"void", "bool", "char", "int", "long", "float", "double", "size_t", "int64_t"}
# A range-for, a structured binding or the standard library calls these for a file that never
# names them.
_CALLED_IMPLICITLY = re.compile(
    r"c?r?(begin|end)|get|size|data|empty|(iter_)?swap|(try_|un)?lock\w*|(de)?allocate|construct"
    r"|destroy|max_size|insert|front|back|(push|pop|emplace)_(back|front)|min|max|make_error_\w+"
)


class _Function(NamedTuple):
    name: str
    # How many other tokens come before it.
    place: int
    tokens: tuple[str, ...]


class _Scope(NamedTuple):
    is_class: bool
    # A member of a template or a derived class may be compiled or called with no one naming it.
    hides_uses: bool


@dataclass
class _Header:
    functions: set[_Function] = field(default_factory=set)
    rest: list[str] = field(default_factory=list)


def changed_functions(before: str, after: str) -> set[str] | None:
    """Their names, and those of the header's functions that use them. None if more has changed."""
    old, new = _split(before), _split(after)
    if old.rest != new.rest:
        return None
    names = {function.name for function in old.functions ^ new.functions}
    while users := {f.name for f in new.functions if names.intersection(f.tokens)} - names:
        names |= users
    words = {word for token in new.rest if token[0] != '"' for word in _WORD.findall(token)}
    return None if names & words or any(map(_CALLED_IMPLICITLY.fullmatch, names)) else names


def outline(text: str) -> list[str]:
    """The directives outside of functions and classes, and `{` for each body among them."""
    tokens, found = _tokens(text), []
    start = at = 0
    while at < len(tokens):
        token = tokens[at]
        if token == "{" and _begins_a_body(tokens[start:at]):
            found.append(token)
            at = _closing(tokens, at, "{", "}")
        elif token.startswith("#"):
            found.append(token)
        at += 1
        start = at if token in ("{", "}", ";") else start
    return found


def _begins_a_body(head: list[str]) -> bool:
    """As against a namespace, or an `extern "C"` block."""
    return "namespace" not in head and head[-1:] != ['"C"']


def _tokens(text: str) -> list[str]:
    return [found["token"].strip() for found in _TOKEN.finditer(text) if found["token"]]


def _split(text: str) -> _Header:
    tokens = _tokens(text)
    header, scopes = _Header(), [_Scope(is_class=False, hides_uses=False)]
    start = at = 0
    while at < len(tokens):
        token, head = tokens[at], tokens[start:at]
        name = None
        if token == "{" and (scope := _scope(head, scopes[-1])):
            scopes.append(scope)
        elif token == "{":
            end = _closing(tokens, at, "{", "}")
            has_directive = any(each.startswith("#") for each in tokens[at:end])
            name = None if has_directive else _defined(head, scopes[-1])
            at = end
        elif token == ";":
            name = _declared(head, scopes[-1])
        elif token == "}":
            scopes = scopes[:-1] or scopes
        elif not _ends_a_line(token, head):
            at += 1
            continue
        statement, start, at = tokens[start : at + 1], at + 1, at + 1
        if name:
            header.functions.add(_Function(name, len(header.rest), tuple(statement)))
        else:
            header.rest += statement
    header.rest += tokens[start:]
    return header


def _ends_a_line(token: str, head: list[str]) -> bool:
    is_label = token == ":" and head in (["public"], ["protected"], ["private"])
    return is_label or (token.startswith("#") and not head)


def _closing(tokens: list[str], start: int, opening: str, closing: str) -> int:
    depth = 0
    for at in range(start, len(tokens)):
        depth += {opening: 1, closing: -1}.get(tokens[at], 0)
        if not depth:
            return at
    return len(tokens)


def _scope(head: list[str], outer: _Scope) -> _Scope | None:
    if len(head) > 1 and head[0] == "namespace":
        return outer
    if {"class", "struct"} & set(head) and not {"(", "=", "enum"} & set(head):
        return _Scope(True, outer.hides_uses or ":" in head or "template" in head)
    return None


def _name(head: list[str]) -> str | None:
    """Of the function that this begins."""
    if "(" not in head or any(token.startswith("#") for token in head):
        return None
    opening = head.index("(")
    if opening < 2:
        return None
    *prefix, name = head[:opening]
    suffix = head[_closing(head, opening, "(", ")") + 1 :]
    macros = [each for each in head[:opening] if _MACRO.fullmatch(each)]
    is_plain = (
        _WORD.fullmatch(name)
        and prefix[-1] != "::"
        and not _NOT_BY_NAME.intersection(prefix)
        and _AFTER_PARAMETERS.issuperset(suffix)
        and all(map(_HARMLESS_MACRO.fullmatch, macros))
    )
    return name if is_plain else None


def _defined(head: list[str], scope: _Scope) -> str | None:
    is_inline = scope.is_class or _ONE_FOR_EACH_FILE.intersection(head)
    return _name(head) if is_inline and not scope.hides_uses else None


def _declared(head: list[str], scope: _Scope) -> str | None:
    name = _name(head)
    if not name or scope.is_class:
        return name
    # `static Registrar registrar(name);` has the same form, and is a variable.
    opening = head.index("(")
    prefix = set(head[:opening])
    if {"static", "inline", "constexpr", "thread_local"} & prefix:
        return None
    first = re.split(r" [,=)]", " ".join(["", *head[opening + 1 :]]))[0].split()
    has_type = len(first) > 1 and _WORD.fullmatch(first[0]) and first[-2] not in ("::", ".", "->")
    is_parameter = not first or first[0] in _TYPES or (has_type and "(" not in first)
    return name if is_parameter else None
