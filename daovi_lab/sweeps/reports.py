"""A sweep's results as a web page, CSV, Markdown, LaTeX and pictures."""

import math
import re
from collections.abc import Collection, Mapping
from html import escape
from pathlib import Path
from statistics import fmean

from PIL import Image

from .._support.outputs import staged, write_texts
from .._support.parameters import WHOLE, on_test
from ..experiments.evaluation import html_page, to_csv
from ..experiments.intervals import CONFIDENCE, NOT_DISTINGUISHABLE
from ..media import Frame
from ..show import Table
from ..show.pictures import lossless_address
from ..training.clips import SWEEP
from .results import Results, by_clip, title

PAGE, RUNS, PLOT = "report.html", "results.csv", "differences.png"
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
_APART = "stand apart: they ran once, and are not at the others' budget."

Cells = Mapping[str, Mapping[str, str]]


def write(results: Results, folder: Path) -> None:
    """Write every report into a sweep's folder. Its marker comes first, so that a kill leaves a sweep."""
    write_results(results, folder)
    texts = {RUNS: runs_csv(results), "clips.csv": clips_csv(results), "differences.csv": differences_csv(results)}
    picture = plot(results)
    texts |= {PAGE: page(results, picture), "report.md": markdown(results, picture is not None)}
    write_texts(folder, texts | {"report.tex": latex(results)})
    if picture is None:
        (folder / PLOT).unlink(missing_ok=True)
        return
    with staged(folder / PLOT) as draft:
        Image.fromarray(picture).save(draft)


def write_results(results: Results, folder: Path) -> None:
    """The file that `Results.load` reads. It also marks the folder as a sweep's."""
    write_texts(folder, {SWEEP: results.model_dump_json() + "\n"})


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


def _missing(results: Results) -> tuple[str, list[str]]:
    """A warning of the runs that have not finished, and a line for each."""
    lines = [f"{run.arm}, seed {run.seed}: {run.status} ({run.error})" for run in results.unfinished]
    return f"{len(lines)} of {len(results.runs)} runs are missing below.", lines


def page(results: Results, picture: Frame | None) -> str:
    """One HTML page that needs no other file."""
    parts = [f"<p>{escape(text)}</p>" for text in (METHOD, *results.notes)]
    if results.unfinished:
        warning, lines = _missing(results)
        parts += [f"<p><b>{warning}</b></p><ul>", *(f"<li>{escape(line)}</li>" for line in lines), "</ul>"]
    if picture is not None:
        source = lossless_address(picture)
        parts.append(f'<img src="{source}" alt="Differences from the reference" style="max-width: 100%">')
    for test in results.tests:
        parts += [f"<h2>{escape(test) or 'Figures of whole runs'}</h2>", Table(_means(results, test))._repr_html_()]
        if differences := results.differences(test):
            parts += [f"<p>Against {escape(results.reference)}:</p>", Table(differences)._repr_html_()]
    if results.apart:
        parts.append(f"<p>Some arms ({escape(', '.join(results.apart))}) {_APART}</p>")
    return html_page("Results of a sweep", parts)


def markdown(results: Results, with_plot: bool) -> str:
    parts = ["# Results of a sweep", METHOD, *map(_md, results.notes)]
    if results.unfinished:
        warning, lines = _missing(results)
        parts += [f"**{warning}**", "\n".join(f"- {_md(line)}" for line in lines)]
    if with_plot:
        parts.append(f"![Differences from the reference]({PLOT})")
    for test in results.tests:
        parts += [f"## {_md(test) or 'Figures of whole runs'}", _md_table(_means(results, test), results.apart)]
        if differences := results.differences(test):
            parts += [f"Against {_md(results.reference)}:", _md_table(differences, results.apart)]
    if results.apart:
        parts.append(f"Arms in italics {_APART}")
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
        where = on_test(test)
        tables.append(_tex_table(_means(results, test), results.apart, f"Means{where}."))
        if differences := results.differences(test):
            words = f", {NOT_DISTINGUISHABLE}"
            short = {
                arm: {name: cell.replace(words, "†") for name, cell in own.items()} for arm, own in differences.items()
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
        if index == 0 or arm == first_apart:
            lines.append(r"\midrule")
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
            f"{title(metric)}{on_test(test)}": {arm: spread(arm, metric, test) for arm in arms}
            for metric in metrics or results.headline(test)
        }
        for test in tests
    ]
    return spreads(panels, f"difference from {results.reference}")
