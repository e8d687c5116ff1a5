"""What a sweep found, and how its arms compare."""

import math
import os
from collections.abc import Mapping
from functools import cached_property
from html import escape
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Self

import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from .._support.errors import InputError, check_file, check_version, suggestion
from .._support.parameters import WHOLE, Figures, on_test
from .._support.paths import RESULTS
from ..experiments.evaluation import ZONES
from ..experiments.intervals import Difference, Interval
from ..experiments.metrics import METRICS, Metric
from ..show import Table
from ..training.clips import SWEEP
from .plan import Plan
from .run import DONE, FORMAT_VERSION, Outcome

MAX_BYTES = 1_000_000_000
HEADLINE = ("ws_psnr", "hole_psnr", "mae")
_KNOWN = METRICS | {name: Metric(f"Hole PSNR {low}–{high}°", 2, "in dB") for name, (low, high) in ZONES.items()}
_CLIP_COLUMNS = ["arm", "seed", "test", "clip"]
_RUN_COLUMNS = ["arm", "seed", "status", "seconds", "error"]
_DIFFERENCE_COLUMNS = [
    "test",
    "arm",
    "metric",
    "mean",
    "reference",
    "difference",
    "low",
    "high",
    "seeds",
    "clips",
    "verdict",
]


class Row(BaseModel):
    """One run."""

    arm: str
    seed: int
    parameters: dict[str, Any]  # those that the sweep sets for some arm
    status: str
    seconds: float | None
    error: str
    figures: Figures
    place: str = ""  # its folder within the sweep's `runs`


class Results(BaseModel):
    """A row for each run. In a notebook it shows its tables."""

    version: int = FORMAT_VERSION
    reference: str
    apart: list[str]
    runs: list[Row]
    notes: list[str] = Field(default_factory=list)

    @classmethod
    def of(cls, plan: Plan, outcomes: Mapping[Path, Outcome]) -> Self:
        order, rows = {arm.name: index for index, arm in enumerate(plan.arms)}, []
        for run in sorted(plan.runs, key=lambda run: order[run.arm]):
            own = {name: run.resolved[name] for name in plan.typed if name in run.resolved}
            rows.append(
                Row.model_construct(
                    arm=run.arm, seed=run.seed, parameters=own, place=run.place, **vars(outcomes[run.folder])
                )
            )
        apart = [arm.name for arm in plan.arms if arm.apart]
        return cls(reference=plan.reference, apart=apart, runs=rows, notes=plan.notes)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """The results in a sweep's folder."""
        check_file(path := Path(folder).expanduser() / SWEEP, "a sweep's results", MAX_BYTES)
        try:
            text = path.read_bytes()
            check_version(folder, _Versioned.model_validate_json(text).version, FORMAT_VERSION)
            results = cls.model_validate_json(text)
        except ValidationError:
            raise InputError(
                f"{path} is damaged, or not a sweep's. The sweep writes it anew if it is deleted"
            ) from None
        if results.version == 1:
            results._rename_daovi()
        return results

    def _rename_daovi(self) -> None:
        """In version 1, the method `daovi` without a checkpoint was today's `blend`. The arms keep their names."""
        self.version = FORMAT_VERSION
        for run in self.runs:
            if run.parameters.get("method") == "daovi" and not run.parameters.get("checkpoint"):
                run.parameters["method"] = "blend"
                note = f"The arm {run.arm!r} ran the method blend, which was then called daovi."
                self.notes = list(dict.fromkeys([*self.notes, note]))

    @classmethod
    def shipped(cls, name: str) -> Self:
        """What we measured with the shipped sweep of this name."""
        if name not in (names := sorted(path.parent.name for path in RESULTS.glob(f"*/{SWEEP}"))):
            raise InputError(f"no results ship for {name!r}: {suggestion(name, names)}")
        return cls.load(RESULTS / name)

    @property
    def unfinished(self) -> list[Row]:
        return [run for run in self.runs if run.status != DONE]

    @cached_property
    def arms(self) -> dict[str, list[Row]]:
        """Each arm's finished runs."""
        arms: dict[str, list[Row]] = {run.arm: [] for run in self.runs}
        for run in self.runs:
            if run.status == DONE:
                arms[run.arm].append(run)
        return arms

    @cached_property
    def tests(self) -> dict[str, list[str]]:
        """The metrics of each test set. Figures that belong to none come last, under ""."""
        found: dict[str, dict[str, None]] = {}
        for test, clips in (each for run in self.runs for each in run.figures.items()):
            found.setdefault(test, {}).update(dict.fromkeys(name for own in clips.values() for name in own))
        return {test: list(found[test]) for test in sorted(found, key=lambda test: test == WHOLE) if found[test]}

    def values(self, arm: str, metric: str, test: str | None = None) -> dict[int, dict[str, float]]:
        """An arm's figures by seed and clip. The test set is the first that has the metric, unless given."""
        test = next((name for name in self.tests if metric in self.tests[name]), WHOLE) if test is None else test
        for kind, name, known in (
            ("arm", arm, self.arms),
            ("test set", test, self.tests),
            ("metric", metric, self.tests.get(test, [])),
        ):
            if name not in known:
                raise InputError(f"unknown {kind} {name!r}: {suggestion(name, known)}")
        found = {run.seed: by_clip(run, metric, test) for run in self.arms[arm]}
        return {seed: own for seed, own in found.items() if own}

    def mean(self, arm: str, metric: str, test: str | None = None) -> Interval:
        """Over the clips and the seeds."""
        return Interval.crossed(_table(list(self.values(arm, metric, test).values())))

    def paired(self, arm: str, metric: str, test: str | None = None, reference: str | None = None) -> NDArray[Any]:
        """The arm less the reference (seeds, clips), on the same clip and with the same seed."""
        names = arm, reference or self.reference
        ours, theirs = sides = [self.values(name, metric, test) for name in names]
        seeded = [side for name, side in zip(names, sides, strict=True) if name not in self.apart] or sides
        seeds = [seed for seed in seeded[0] if seed in seeded[-1]] if ours and theirs else []
        # An arm that stands apart ran once, and that run meets each seed of the other.
        rows = [side.get(seed) or next(iter(side.values())) for side in sides for seed in seeds]
        table = _table(rows)
        return table[: len(seeds)] - table[len(seeds) :]

    def difference(self, arm: str, metric: str, test: str | None = None, reference: str | None = None) -> Difference:
        """From the reference, with an interval that covers both the choice of clips and that of seeds."""
        paired = self.paired(arm, metric, test, reference)
        seedless = {arm, reference or self.reference} <= set(self.apart)
        by_clip = any(WHOLE not in own for own in self.values(arm, metric, test).values())
        return Difference.of_pairs(paired, by_clip=by_clip, covers_seeds=len(paired) > 1 or seedless)

    def to_pandas(self, rows: Literal["clips", "runs", "differences"] = "clips") -> pd.DataFrame:
        """A table with a row for each run and clip, for each run, or for each arm's difference in each metric."""
        tables = {"clips": self._clips, "runs": self._runs, "differences": self._differences}
        if rows not in tables:
            raise InputError(f"unknown table {rows!r}: {suggestion(rows, tables)}")
        return tables[rows]()

    def _clips(self) -> pd.DataFrame:
        rows = [
            {"arm": run.arm, "seed": run.seed, "test": test, "clip": clip} | _beside(_CLIP_COLUMNS, "metric", own)
            for run in self.runs
            for test, clips in run.figures.items()
            for clip, own in clips.items()
            if clip != WHOLE
        ]
        table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=_CLIP_COLUMNS)
        return table.astype(dict.fromkeys(table.columns[len(_CLIP_COLUMNS) :], float))

    def _runs(self) -> pd.DataFrame:
        """With its parameters and its means over the clips. With several test sets, a column is `test/metric`."""
        table = pd.DataFrame([{name: getattr(run, name) for name in _RUN_COLUMNS} for run in self.runs])
        table = table.join(pd.DataFrame([_beside(_RUN_COLUMNS, "parameter", run.parameters) for run in self.runs]))
        means: dict[str, list[float]] = {}
        for test, metric in ((test, metric) for test, metrics in self.tests.items() for metric in metrics):
            is_plain = (test == WHOLE or len(self.tests.keys() - {WHOLE}) == 1) and metric not in {*table, *means}
            column = [fmean(own.values()) if (own := by_clip(run, metric, test)) else math.nan for run in self.runs]
            means[metric if is_plain else f"{test or 'metric'}/{metric}"] = column
        return table.assign(**means)

    def _differences(self) -> pd.DataFrame:
        rows = []
        for test, metrics in self.tests.items():
            for arm, metric in product((arm for arm in self.arms if arm != self.reference), metrics):
                found, mean = self.difference(arm, metric, test), self.mean(arm, metric, test).mean
                margin = found.margin if math.isfinite(found.margin) else math.nan
                interval = [found.mean, found.mean - margin, found.mean + margin]
                rows.append(
                    [test, arm, metric, mean, self.reference, *interval, found.seeds, found.clips, found.verdict]
                )
        return pd.DataFrame(rows, columns=_DIFFERENCE_COLUMNS)

    def headline(self, test: str) -> list[str]:
        """The metrics that a summary or a plot shows."""
        return [name for name in HEADLINE if name in self.tests[test]] or self.tests[test][:2]

    def means(self, test: str, metrics: list[str] | None = None) -> dict[str, dict[str, str]]:
        """A table's cells: by arm, then by metric's title."""
        return {
            arm: {
                title(name): format(Interval(self.mean(arm, name, test).mean, math.inf), _style(name))
                for name in metrics or self.tests[test]
            }
            for arm in self.arms
            if any(test in run.figures for run in self.arms[arm])
        }

    def differences(self, test: str, metrics: list[str] | None = None) -> dict[str, dict[str, str]]:
        """Likewise, against the reference."""
        return {
            arm: {title(name): self.compared(arm, name, test) for name in metrics or self.tests[test]}
            for arm in self.arms
            if arm != self.reference and any(test in run.figures for run in self.arms[arm])
        }

    def compared(self, arm: str, metric: str, test: str | None = None, reference: str | None = None) -> str:
        """A `difference` in words."""
        return self.difference(arm, metric, test, reference).in_words(f"+{_style(metric)}")

    def table(self, test: str) -> Table:
        """The means, and beside them the headline's differences."""
        rows = self.means(test)
        for arm, cells in self.differences(test, self.headline(test)).items():
            rows[arm] |= {f"{name} against {self.reference}": cell for name, cell in cells.items()}
        return Table(rows, test)

    def __str__(self) -> str:
        lines = []
        for test in [test for test in self.tests if test != WHOLE] or self.tests:
            metric, width = self.headline(test)[0], max(map(len, self.arms))
            lines.append(f"{title(metric)}{on_test(test)}, and against {self.reference}:")
            for arm, cells in self.means(test).items():
                compared = "" if arm == self.reference else self.compared(arm, metric, test)
                lines.append(f"  {arm:{width}}  {cells[title(metric)]:>8}  {compared}".rstrip())
        done = f"{len(self.runs) - len(self.unfinished)} of {len(self.runs)} runs are done."
        return "\n".join([*lines, *self.notes, done])

    __repr__ = __str__

    def _repr_html_(self) -> str | None:
        return "<br>".join([*(self.table(test)._repr_html_() for test in self.tests), *map(escape, self.notes)]) or None


class _Versioned(BaseModel):
    version: int


def by_clip(run: Row, metric: str, test: str) -> dict[str, float]:
    """One run's figures: each clip's if it has them, else the whole run's."""
    found = {clip: value for clip, own in run.figures.get(test, {}).items() if (value := own.get(metric)) is not None}
    return {clip: value for clip, value in found.items() if clip != WHOLE} or found


def title(metric: str) -> str:
    return _KNOWN[metric].title if metric in _KNOWN else metric


def _beside(taken: list[str], kind: str, columns: Mapping[str, Any]) -> dict[str, Any]:
    """The columns, with `kind/` before any name that is taken."""
    return {f"{kind}/{name}" if name in taken else name: value for name, value in columns.items()}


def _table(rows: list[dict[str, float]]) -> NDArray[Any]:
    """(rows, clips), of the clips that every row has."""
    return pd.DataFrame(rows).dropna(axis="columns").to_numpy(float)


def _style(metric: str) -> str:
    return _KNOWN[metric].style if metric in _KNOWN else ".4g"
