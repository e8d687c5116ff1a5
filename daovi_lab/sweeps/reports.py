"""A sweep's results as CSV, Markdown, LaTeX and pictures."""

import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from statistics import fmean

from PIL import Image

from .. import media
from .._support.parameters import WHOLE
from ..experiments.evaluation import to_csv
from ..experiments.intervals import CONFIDENCE
from ..media import Frame
from ..training.clips import SWEEP
from .results import Results, by_clip, title

RUNS, PLOT = "results.csv", "differences.png"
MAX_PLOTTED_ARMS, MAX_PLOTTED_TESTS = 60, 6
METHOD = (
    "Each difference is taken on the same clip and with the same seed, and has a "
    f"{CONFIDENCE:.0%} confidence interval over both. Each interval stands alone: among many, up to one in twenty"
    " excludes zero by chance."
)
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's end, it and the star would be read as options
    "*": "{*}",
    "±": r"$\pm$",
    "°": r"$^\circ$",
    "×": r"$\times$",
    "–": "--",
    "ε": r"$\varepsilon$",
    "†": r"$^\dagger$",
}
_SAME = ", not distinguishable"

Cells = Mapping[str, Mapping[str, str]]


def write(results: Results, folder: Path) -> None:
    """Write every report into a sweep's folder. Its marker comes first, so that a kill leaves a sweep."""
    media.write_texts(folder, {SWEEP: results.model_dump_json() + "\n"})
    texts = {RUNS: runs_csv(results), "clips.csv": clips_csv(results), "differences.csv": differences_csv(results)}
    picture = plot(results)
    media.write_texts(
        folder, texts | {"report.md": markdown(results, picture is not None), "report.tex": latex(results)}
    )
    if picture is None:
        (folder / PLOT).unlink(missing_ok=True)
        return
    with media.staged(folder / PLOT) as draft:
        Image.fromarray(picture).save(draft)


def runs_csv(results: Results) -> str:
    """A row a run, with its means over the clips. With several test sets, a column is `test/metric`."""
    parameters = list(dict.fromkeys(name for run in results.runs for name in run.parameters))
    columns = [(test, metric) for test, metrics in results.tests.items() for metric in metrics]
    names = ["arm", "seed", "status", "seconds", "error"]
    names += [f"parameter/{name}" if name in names else name for name in parameters]
    for test, metric in columns:
        is_plain = (test == WHOLE or len(results.tests.keys() - {WHOLE}) == 1) and metric not in names
        names.append(metric if is_plain else f"{test or 'metric'}/{metric}")
    rows = (
        [run.arm, run.seed, run.status, run.seconds, run.error, *map(run.parameters.get, parameters)]
        + [fmean(own.values()) if (own := by_clip(run, metric, test)) else None for test, metric in columns]
        for run in results.runs
    )
    return to_csv([names, *rows])


def clips_csv(results: Results) -> str:
    """A row for each run, test set and clip."""
    rows = [
        ([run.arm, run.seed, test, clip], own)
        for run in results.runs
        for test, clips in run.figures.items()
        for clip, own in clips.items()
        if clip != WHOLE
    ]
    metrics = list(dict.fromkeys(name for _, own in rows for name in own))
    return to_csv([["arm", "seed", "test", "clip", *metrics], *([*row, *map(own.get, metrics)] for row, own in rows)])


def differences_csv(results: Results) -> str:
    """A row for each test set, arm and metric."""
    rows: list[list[object]] = [
        ["test", "arm", "metric", "mean", "reference", "difference", "low", "high", "seeds", "clips", "verdict"]
    ]
    for test, metrics in results.tests.items():
        for arm, metric in ((arm, metric) for arm in results.arms if arm != results.reference for metric in metrics):
            found, mean = results.difference(arm, metric, test), results.mean(arm, metric, test).mean
            figures = [mean, results.reference, found.mean, found.mean - found.margin, found.mean + found.margin]
            known = [None if isinstance(value, float) and not math.isfinite(value) else value for value in figures]
            rows.append([test, arm, metric, *known, found.seeds, found.clips, found.verdict])
    return to_csv(rows)


def _means(results: Results, test: str) -> Cells:
    rows = {}
    for arm, cells in results.means(test).items():
        values = results.values(arm, results.tests[test][0], test)
        clips = max((len(own.keys() - {WHOLE}) for own in values.values()), default=0)
        rows[arm] = cells | {"runs": str(len(values))} | ({"clips": str(clips)} if test != WHOLE else {})
    return rows


def markdown(results: Results, with_plot: bool) -> str:
    parts = ["# Results of a sweep", METHOD]
    if results.unfinished:
        lines = (f"- {_md(run.arm)}, seed {run.seed}: {run.status} ({_md(run.error)})" for run in results.unfinished)
        parts += [f"**{len(results.unfinished)} of {len(results.runs)} runs are missing below.**", "\n".join(lines)]
    parts += [f"![Differences from the reference]({PLOT})"] * with_plot
    for test in results.tests:
        parts += [f"## {_md(test) or 'Figures of whole runs'}", _md_table(_means(results, test), results.apart)]
        if differences := results.differences(test):
            parts += [f"Against {_md(results.reference)}:", _md_table(differences, results.apart)]
    parts += ["Arms in italics stand apart: they ran once, and are not at the others' budget."] * bool(results.apart)
    return "\n\n".join(parts) + "\n"


def _md(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~#@]", r"\\\g<0>", " ".join(text.split()))


def _md_table(rows: Cells, apart: Collection[str]) -> str:
    columns = list(next(iter(rows.values())))
    lines = [["arm", *map(_md, columns)], [":--", *["--:"] * len(columns)]]
    lines += [[f"*{_md(arm)}*" if arm in apart else _md(arm), *cells.values()] for arm, cells in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def latex(results: Results) -> str:
    tables = ["% For \\input. Needs \\usepackage{booktabs,graphicx}."]
    for test in results.tests:
        where = f" on {test}" * bool(test)
        tables.append(_tex_table(_means(results, test), results.apart, f"Means{where}."))
        if differences := results.differences(test):
            short = {
                arm: {name: cell.replace(_SAME, "†") for name, cell in own.items()} for arm, own in differences.items()
            }
            caption = f"Differences from {results.reference}{where}, paired, with {CONFIDENCE:.0%} confidence"
            caption += " intervals over clips and seeds. †: not distinguishable."
            tables.append(_tex_table(short, results.apart, caption))
    return "\n\n".join(tables) + "\n"


def _tex(text: str) -> str:
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", text.translate(str.maketrans(_LATEX)))


def _tex_table(rows: Cells, apart: Collection[str], caption: str) -> str:
    columns, first_apart = list(next(iter(rows.values()))), next((arm for arm in rows if arm in apart), None)
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{_tex(caption)}}}"]
    lines += [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * len(columns)}}}",
    ]
    lines += [r"\toprule", " & ".join(["", *map(_tex, columns)]) + r" \\"]
    for index, (arm, cells) in enumerate(rows.items()):
        lines += [r"\midrule"] * (index == 0 or arm == first_apart)
        lines.append(" & ".join(map(_tex, [arm, *cells.values()])) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}", r"\end{table}"])


def plot(results: Results, metrics: list[str] | None = None) -> Frame | None:
    """Each arm's difference from the reference, with its interval and each seed's mean. None if there is none."""
    arms = [arm for arm in results.arms if arm != results.reference and results.arms[arm]][:MAX_PLOTTED_ARMS]
    tests = [test for test in results.tests if test != WHOLE][:MAX_PLOTTED_TESTS] or list(results.tests)
    if not (arms and tests and results.arms[results.reference]):
        return None
    from ..show.charts import Spread, spreads

    def spread(arm: str, metric: str, test: str) -> Spread:
        found, paired = results.difference(arm, metric, test), results.paired(arm, metric, test)
        return Spread(found.mean, found.margin, list(paired.mean(1)) if paired.size else [], arm in results.apart)

    panels = [
        {
            f"{title(metric)}{f' on {test}' * bool(test)}": {arm: spread(arm, metric, test) for arm in arms}
            for metric in metrics or results.headline(test)
        }
        for test in tests
    ]
    return spreads(panels, f"difference from {results.reference}")
