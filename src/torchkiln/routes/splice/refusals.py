"""How a splice says no."""

from collections.abc import Iterable

from torchkiln.support.errors import Refusal, refusal

COMPILE_INSTEAD = "Compile it all instead: run the same command with --route compile."


class Unsafe(Exception):
    """What the object code shows. The symbol is mangled, and the reason follows it."""

    def __init__(self, symbol: str, reason: str) -> None:
        super().__init__(symbol, reason)
        self.symbol, self.reason = symbol, reason


def unsafe(message: str, evidence: Iterable[str] = ()) -> Refusal:
    message = f"This cannot be spliced: {message}."
    return refusal("splice-unsafe", message, COMPILE_INSTEAD, evidence)


def not_the_release(message: str, evidence: Iterable[str] = ()) -> Refusal:
    fix = f"Check that the source is that of the wheel's release. {COMPILE_INSTEAD}"
    return refusal("splice-source-mismatch", message, fix, evidence)
