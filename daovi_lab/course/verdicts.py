"""One-line outputs that say whether something holds, and what the exercises' checks are written with."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Any

import torch
from torch import Tensor

from .. import motion, sphere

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


Answer = Callable[..., Any]
JUDGES: dict[str, Callable[[Answer], None]] = {}
SIZE = (24, 48)


class Wrong(Exception):
    """Says what is wrong with an answer."""


def judge(function: Callable[[Answer], None]) -> None:
    """Register the check of the exercise that has this function's name."""
    JUDGES[function.__name__] = function


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise Wrong(complaint)


def of_kind[Kind](result: object, kind: type[Kind]) -> Kind:
    if not isinstance(result, kind):
        raise Wrong(f"it should return a {kind.__name__}, not a {type(result).__name__}")
    return result


def expect(result: Any, expected: Any, situation: str, tolerance: float = 1e-4) -> None:
    """Require `result` to equal `expected`. The complaint names the `situation`, and the worst value."""
    try:
        got = torch.as_tensor(result).detach()
    except (TypeError, ValueError, RuntimeError):
        raise Wrong(f"it should return a number or a tensor, not a {type(result).__name__}") from None
    require(not got.is_complex(), f"{situation}, it gives a complex number: is that the root of a negative one?")
    got, right = got.double(), torch.as_tensor(expected).detach().double()
    require(got.shape == right.shape, f"the shape should be {tuple(right.shape)}, not {tuple(got.shape)}")
    worst = (got - right).abs().nan_to_num(math.inf).flatten().argmax()
    found, due = float(got.flatten()[worst]), float(right.flatten()[worst])
    require(abs(found - due) <= tolerance, f"{situation}, it gives {found:.4g} where {due:.4g} is right")


def noise(*shape: int, seed: int = 0) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def turning(**degrees: float) -> Tensor:
    """The flow (3, H, W) of a camera that only turns."""
    return motion.then_turn(torch.zeros(3, *SIZE), sphere.rotation_matrix(**degrees))
