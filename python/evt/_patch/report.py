"""What `evt.patch` did."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, field

_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


@dataclass
class PatchReport:
    """By the names of modules, what was fused and why the rest was not. Print it for a summary."""

    fused: dict[str, str] = field(default_factory=dict)
    unfused: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        sections = (("fused", self.fused), ("not fused", self.unfused))
        return "\n".join(
            "\n  ".join([f"{title}:", *_lines(entries)]) for title, entries in sections if entries
        )


def _lines(entries: dict[str, str]) -> list[str]:
    """One for all the modules that differ only in their layer's number."""
    layers: dict[tuple[str, str, str], list[int]] = {}
    for name, text in entries.items():
        if index := _INDEX.search(name):
            key = name[: index.start()], name[index.end() :], text
            layers.setdefault(key, []).append(int(index[0]))
        else:
            layers[name or "the model", "", text] = []
    return [f"{head}{_runs(each)}{tail}: {text}" for (head, tail, text), each in layers.items()]


def _runs(numbers: list[int]) -> str:
    groups = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in group] for _, group in groups]
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
