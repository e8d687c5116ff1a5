"""One-line outputs that say whether something holds."""

from dataclasses import dataclass
from html import escape

import torch
from torch import Tensor

_COLOURS = {"✓": "#1a9e6a", "✗": "#e0592a", "○": "#888888"}
REFUTED = "✗ Not as the lesson says"


@dataclass(frozen=True, repr=False)
class Verdict:
    """`heading` begins with ✓, ✗ or ○."""

    heading: str
    text: str

    @property
    def holds(self) -> bool:
        return self.heading.startswith("✓")

    def __repr__(self) -> str:
        return f"{self.heading}: {self.text}"

    def _repr_html_(self) -> str:
        colour = _COLOURS[self.heading[0]]
        style = f"border-left: 4px solid {colour}; background: {colour}1f; padding: 5px 10px; margin: 2px 0"
        return f'<div style="{style}"><b>{escape(self.heading)}:</b> {escape(self.text)}</div>'


def claim(holds: bool | Tensor, text: str) -> Verdict:
    """Something that the lesson says, tested on this run's figures. Other parameters may well refute it."""
    return Verdict("✓ Borne out" if holds else REFUTED, text)


def same(ours: Tensor, theirs: Tensor, what: str, tolerance: float = 1e-4) -> Verdict:
    """Stop the notebook unless the lesson's few lines give what the package does."""
    torch.testing.assert_close(ours.double(), theirs.double(), rtol=0, atol=tolerance)
    return Verdict("✓ The same", f"this equals {what}.")
