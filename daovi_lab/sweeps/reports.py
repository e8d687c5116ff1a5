"""A sweep's results as a web page, CSV, Markdown, LaTeX and pictures."""

import re
from collections.abc import Collection, Mapping
from html import escape
from pathlib import Path

import pandas as pd
from PIL import Image

from .._support.outputs import staged, write_texts
from .._support.parameters import WHOLE, on_test
from ..experiments.evaluation import ZONES, html_page, to_csv
from ..experiments.intervals import CONFIDENCE, NOT_DISTINGUISHABLE
from ..media import Frame
from ..show import Table
from ..training.clips import SWEEP
from . import figures
from .figures import plot
from .results import Results

PAGE, RUNS, PLOT = "report.html", "results.csv", "differences.png"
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
_KEY = (
    "<p>A dot is a mean, and the ticks below it are the seeds. It is red if its interval leaves out zero, and grey for"
    " an arm that stands apart.</p>"
)
_APART = "stand apart: they ran once, and are not at the others' budget."

Cells = Mapping[str, Mapping[str, str]]


def write(results: Results, folder: Path) -> None:
    """Write every report into a sweep's folder. Its marker comes first, so that a kill leaves a sweep."""
    write_results(results, folder)
    texts = {RUNS: runs_csv(results), "clips.csv": clips_csv(results), "differences.csv": differences_csv(results)}
    picture = plot(results)
    texts |= {PAGE: page(results, picture, folder), "report.md": markdown(results, picture is not None)}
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
    return _csv(results.to_pandas("runs"))


def clips_csv(results: Results) -> str:
    return _csv(results.to_pandas("clips"))


def differences_csv(results: Results) -> str:
    return _csv(results.to_pandas("differences"))


def _csv(table: pd.DataFrame) -> str:
    return to_csv([list(table), *table.astype(object).where(table.notna(), "").itertuples(index=False)])


def _means(results: Results, test: str, metrics: list[str] | None = None) -> Cells:
    rows = {}
    for arm, cells in results.means(test, metrics).items():
        values = results.values(arm, results.tests[test][0], test)
        clips = max((len(own.keys() - {WHOLE}) for own in values.values()), default=0)
        rows[arm] = cells | {"runs": str(len(values))} | ({"clips": str(clips)} if test != WHOLE else {})
    return rows


def _missing(results: Results) -> tuple[str, list[str]]:
    """A warning of the runs that have not finished, and a line for each."""
    lines = [f"{run.arm}, seed {run.seed}: {run.status} ({run.error})" for run in results.unfinished]
    return f"{len(lines)} of {len(results.runs)} runs are missing below.", lines


def page(results: Results, picture: Frame | None, folder: Path) -> str:
    """One HTML page that needs no other file. Its curves and pictures come from the runs in the sweep's `folder`."""
    parts = [f"<p>{escape(text)}</p>" for text in (METHOD, *results.notes)]
    if results.unfinished:
        warning, lines = _missing(results)
        parts += [f"<details><summary><b>{warning}</b></summary><ul>", *(f"<li>{escape(line)}</li>" for line in lines)]
        parts.append("</ul></details>")
    if picture is not None:
        parts.append(figures.image(picture, "Differences from the reference"))
        parts.append(_KEY)
    for test, metrics in results.tests.items():
        zones, others = [name for name in metrics if name in ZONES], [name for name in metrics if name not in ZONES]
        parts.append(f"<h2>{f'Scores{escape(on_test(test))}' if test else 'Figures of whole runs'}</h2>")
        parts += [Table(_means(results, test, others))._repr_html_(), *_against_the_reference(results, test, others)]
        if zones:
            parts.append("<h3>By latitude</h3><p>North and south together. A clip counts where enough was hidden.</p>")
            parts += [*figures.by_latitude(results, test, zones), Table(results.means(test, zones))._repr_html_()]
            parts += _against_the_reference(results, test, zones)
        parts += figures.worst_cases(results, test, folder)
    parts += figures.training_curves(results, folder)
    if results.apart:
        parts.append(f"<p>Some arms ({escape(', '.join(results.apart))}) {_APART}</p>")
    return html_page("Results of a sweep", parts)


def _against_the_reference(results: Results, test: str, metrics: list[str]) -> list[str]:
    if not (differences := results.differences(test, metrics)):
        return []
    caption = f"<p>Against {escape(results.reference)}. † means {NOT_DISTINGUISHABLE}.</p>"
    return [caption, Table(_with_daggers(differences))._repr_html_()]


def _with_daggers(differences: Cells) -> Cells:
    words = f", {NOT_DISTINGUISHABLE}"
    return {arm: {name: cell.replace(words, "†") for name, cell in own.items()} for arm, own in differences.items()}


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
            caption = f"Differences from {results.reference}{where}, paired, with {CONFIDENCE:.0%} confidence"
            caption += " intervals over clips and seeds. †: not distinguishable."
            tables.append(_tex_table(_with_daggers(differences), results.apart, caption))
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
