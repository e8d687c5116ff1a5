"""Means with confidence intervals, so that an effect can be told from noise."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Interval:
    """A mean, give or take `margin`. Of a single value the margin is infinite."""

    mean: float
    margin: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Interval":
        """Student's interval for independent values. NaN are left out."""
        known = np.array([value for value in values if not math.isnan(value)])
        if len(known) < 2:
            return cls(float(known[0]) if len(known) else math.nan, math.inf)
        quantile = stdtrit(len(known) - 1, (1 + CONFIDENCE) / 2)
        return cls(float(known.mean()), float(quantile * known.std(ddof=1) / math.sqrt(len(known))))

    @property
    def excludes_zero(self) -> bool:
        return abs(self.mean) > self.margin

    def __format__(self, style: str) -> str:
        if math.isnan(self.mean):
            return "–"
        return f"{self.mean:{style}}" + f" ± {self.margin:{style.lstrip('+')}}" * math.isfinite(self.margin)
