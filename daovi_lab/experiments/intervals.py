"""Means with confidence intervals, so that an effect can be told from noise."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

CONFIDENCE = 0.95


def _quantile(count: int) -> float:
    return float(stdtrit(count - 1, (1 + CONFIDENCE) / 2))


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
        return cls(float(known.mean()), float(_quantile(len(known)) * known.std(ddof=1) / math.sqrt(len(known))))

    @classmethod
    def crossed(cls, table: ArrayLike) -> "Interval":
        """For a table (seeds, clips) in which both are samples. Clips with a NaN are left out.

        The seeds' means give one interval. It misses what all seeds share, the luck of the clips, which is
        the variance of the clips' means less the part of it that is noise. The two margins add in quadrature,
        each with its own degrees of freedom (Banerjee's rule), which errs on the wide side.
        """
        values = np.asarray(table, float)
        values = values[:, ~np.isnan(values).any(0)]
        seeds, clips = values.shape
        if min(seeds, clips) < 2:
            return cls.of(values.flatten())
        over_seeds, over_clips = cls.of(values.mean(1)), cls.of(values.mean(0))
        rest = values - values.mean(0) - values.mean(1, keepdims=True) + values.mean()
        noise = np.square(rest).sum() / ((seeds - 1) * (clips - 1)) / values.size
        shared = max(over_clips.margin**2 - _quantile(clips) ** 2 * noise, 0)
        return cls(over_seeds.mean, math.sqrt(over_seeds.margin**2 + shared))

    @property
    def excludes_zero(self) -> bool:
        return abs(self.mean) > self.margin

    def __format__(self, style: str) -> str:
        if math.isnan(self.mean):
            return "–"
        return f"{self.mean:{style}}" + f" ± {self.margin:{style.lstrip('+')}}" * math.isfinite(self.margin)
