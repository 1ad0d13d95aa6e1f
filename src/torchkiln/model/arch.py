"""GPU architectures, and which code runs on which card."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

_SPELLING = re.compile(r"(sm|compute)?_?(\d{1,2})\.?(\d)([af]?)(\+ptx)?", re.IGNORECASE)
# A Jetson chip runs only code made for it, and its code runs nowhere else.
_JETSON = {(5, 3), (6, 2), (7, 2), (8, 7), (10, 1), (11, 0)}


@dataclass(frozen=True, order=True)
class Arch:
    """An entry of TORCH_CUDA_ARCH_LIST: native code, and with `ptx` its PTX as well."""

    major: int
    minor: int
    suffix: str = ""
    ptx: bool = False

    @classmethod
    def parse(cls, text: str) -> "Arch":
        found = _SPELLING.fullmatch(text)
        if not found:
            raise ValueError(f"{text!r} is no GPU architecture; write it as 7.0, 8.6+PTX or sm_70")
        prefix, major, minor, suffix, ptx = found.groups(default="")
        return cls(int(major), int(minor), suffix.lower(), bool(ptx) or prefix.lower() == "compute")

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}{self.suffix}{'+PTX' if self.ptx else ''}"

    @property
    def capability(self) -> tuple[int, int]:
        return self.major, self.minor

    @property
    def codes(self) -> tuple[str, ...]:
        """nvcc's names for the code that this entry asks for."""
        number = f"{self.major}{self.minor}{self.suffix}"
        return (f"sm_{number}", f"compute_{number}") if self.ptx else (f"sm_{number}",)

    def runs_natively_on(self, card: "Arch") -> bool:
        if self.suffix == "a" or {self.capability, card.capability} & _JETSON:
            return self.capability == card.capability
        return self.major == card.major and self.minor <= card.minor


def merge(archs: Iterable[Arch]) -> tuple[Arch, ...]:
    """Sorted and without repeats; 8.0+PTX stands for 8.0 too."""
    return tuple({replace(arch, ptx=False): arch for arch in sorted(archs)}.values())


def parse_list(text: str) -> tuple[Arch, ...]:
    return merge(Arch.parse(word) for word in re.split(r"[\s,;]+", text) if word)


def spell(archs: Iterable[Arch]) -> str:
    return " ".join(map(str, archs))
