"""Means with confidence intervals, so that an effect can be told from noise."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

CONFIDENCE = 0.95
NOT_DISTINGUISHABLE = "not distinguishable"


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
        if math.isinf(self.margin):
            return f"{self.mean:{style}}"
        return f"{self.mean:{style}} ± {self.margin:{style.lstrip('+')}}"


@dataclass(frozen=True)
class Difference(Interval):
    """One method less another, over this many of their `seeds` and `clips`, and what may be concluded from it."""

    seeds: int
    clips: int  # 0 for a figure of whole runs, such as VFID
    covers_seeds: bool  # false if a method that has seeds shows only one
    identical: bool  # the two gave the very same figure every time, so whatever differs between them had no effect

    @classmethod
    def of_pairs(cls, table: ArrayLike, *, by_clip: bool = True, covers_seeds: bool = True) -> "Difference":
        """From differences (seeds, clips). One clip gets no interval: no number of seeds tells how others would go."""
        pairs = np.asarray(table, float)
        pairs = pairs[:, ~np.isnan(pairs).any(0)]
        interval, clips = Interval.crossed(pairs), pairs.shape[1] if by_clip else 0
        margin = math.inf if clips == 1 else interval.margin
        return cls(interval.mean, margin, len(pairs), clips, covers_seeds, identical=not pairs.any())

    @property
    def verdict(self) -> str:
        if math.isnan(self.mean):
            return ""
        if math.isinf(self.margin):
            return f"one {'clip' if self.clips else 'seed'}, so no interval"
        if self.identical:
            return "identical"
        if not self.excludes_zero:
            return NOT_DISTINGUISHABLE
        direction = "higher" if self.mean > 0 else "lower"
        return direction if self.covers_seeds else f"{direction} with this one seed"

    def in_words(self, style: str) -> str:
        """The figures in a `style` such as `+.2f`, and the verdict unless they already say it."""
        return f"{self:{style}}" if self.verdict in ("", "higher", "lower") else f"{self:{style}}, {self.verdict}"
