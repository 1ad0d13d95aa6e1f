"""GPU architectures, and which code runs on which card."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

_SPELLING = re.compile(r"(sm|compute)?_?([1-9]\d?)\.?(\d)([af]?)(\+ptx|-virtual|-real)?", re.ASCII)
# What these names mean to PyTorch has drifted, so it is only ever given numbers.
_FAMILIES = {
    "kepler": "3.5",
    "maxwell": "5.0 5.2",
    "pascal": "6.0 6.1",
    "volta": "7.0",
    "turing": "7.5",
    "ampere": "8.0 8.6",
    "ada": "8.9",
    "hopper": "9.0",
    "blackwell": "10.0 12.0",
}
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
        found = _SPELLING.fullmatch(text.lower())
        if not found:
            raise ValueError(
                f"{text!r} is no GPU architecture; write it as 7.0, 8.6+PTX, sm_70 or Ampere, or "
                "name a card with --gpu (this machine's is `local`)"
            )
        prefix, major, minor, suffix, kind = found.groups(default="")
        has_ptx = prefix == "compute" or kind in ("+ptx", "-virtual")
        return cls(int(major), int(minor), suffix, has_ptx)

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

    @property
    def is_jetson(self) -> bool:
        return self.capability in _JETSON

    def compiles_just_in_time_for(self, card: "Arch") -> bool:
        return self.ptx and not self.suffix and self.capability <= card.capability

    def runs_natively_on(self, card: "Arch") -> bool:
        if self.suffix == "a" or self.is_jetson or card.is_jetson:
            return self.capability == card.capability
        return self.major == card.major and self.minor <= card.minor


def merge(archs: Iterable[Arch]) -> tuple[Arch, ...]:
    """Sorted and without repeats; 8.0+PTX stands for 8.0 too."""
    return tuple({replace(arch, ptx=False): arch for arch in sorted(archs)}.values())


def unserved(wanted: Iterable[Arch], codes: Iterable[str]) -> list[Arch]:
    """Those for which `codes`, such as sm_70, have no native code, or no PTX where it is wanted."""
    held = list(map(Arch.parse, codes))
    return [
        arch
        for arch in wanted
        if not any(not code.ptx and code.runs_natively_on(arch) for code in held)
        or (arch.ptx and not any(code.ptx and code.capability <= arch.capability for code in held))
    ]


def parse_list(text: str) -> tuple[Arch, ...]:
    words = re.findall(r"""[^\s,;"']+""", text)
    return merge(Arch.parse(entry) for word in words for entry in _entries(word))


def _entries(word: str) -> list[str]:
    family, plus, ptx = word.lower().partition("+")
    return f"{_FAMILIES[family]}{plus}{ptx}".split() if family in _FAMILIES else [word]


def spell(archs: Iterable[Arch]) -> str:
    return " ".join(map(str, archs))
