"""Run the lessons and render them as HTML pages that need no network."""

import html
import re
import tempfile
import time
from pathlib import Path
from typing import Any

import nbformat
import plotly.io
import plotly.offline
from jinja2 import pass_context
from latex2mathml.converter import convert
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbformat import NotebookNode
from pygments.formatters.html import HtmlFormatter

from .._support.errors import InputError
from .._support.notebooks import execute
from .._support.outputs import claim_folder, resolved, visible_entries, write_texts
from ..widgets.base import PLOTLY, STILL
from .copies import LESSON_NAME, Say, read_course, read_lesson
from .diagrams import embed_diagrams
from .verdicts import REFUTED

WIDGET = "application/vnd.jupyter.widget-view+json"
CELL_SECONDS = 1200
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · daovi-lab</title><link rel="stylesheet" href="book.css"></head>
<body><nav><b>daovi-lab</b>{contents}</nav><main>{body}</main></body></html>
"""


class _Renderer(IPythonRenderer):
    """Mathematics as MathML, which browsers draw by themselves."""

    def block_math(self, body: str) -> str:
        return _spaced(convert(body, display="block"))

    def inline_math(self, body: str) -> str:
        return _spaced(convert(body))


def _spaced(mathml: str) -> str:
    """Mark names such as cos, which would otherwise run into their arguments."""
    return re.sub(r"<mi>([a-z]{2,})</mi>", r'<mi class="function">\1</mi>', mathml)


class _Exporter(HTMLExporter):
    @pass_context
    def markdown2html(self, context: Any, source: str) -> str:
        page = MarkdownWithMath(renderer=_Renderer(escape=False, exclude_anchor_links=True)).render(source)
        return re.sub(rf'(href="{LESSON_NAME}\w+)\.ipynb', r"\1.html", page)


def run_lesson(lesson: Path, *, solutions: bool = True, **parameters: Any) -> NotebookNode:
    """A lesson with its outputs."""
    return _run(lesson.name, read_lesson(lesson, solutions=solutions), parameters)


def _run(name: str, lesson: NotebookNode, parameters: dict[str, Any]) -> NotebookNode:
    """It runs in an empty folder, so it neither reads nor leaves anyone's files."""
    with tempfile.TemporaryDirectory() as folder:
        nbformat.write(lesson, copy := Path(folder, name))
        return execute(copy, None, parameters, cwd=folder, execution_timeout=CELL_SECONDS)


def refuted(notebook: NotebookNode) -> list[str]:
    """The claims that a lesson's own outputs did not bear out."""
    texts = (
        output.get("data", {}).get("text/plain", "") for cell in notebook.cells for output in cell.get("outputs", [])
    )
    return [text for text in texts if text.startswith(REFUTED)]


def make_book(folder: Path, *, solutions: bool = True, say: Say = print) -> None:
    """Run every lesson in full, and write the pages. An earlier book in `folder` is replaced, and nothing else."""
    if visible_entries(resolved(folder)) and not (resolved(folder) / "book.css").exists():
        raise InputError(f"{folder} holds files that are not a book's: choose another folder")
    course = read_course(solutions=solutions, say=say)
    names = ["index.html", "book.css", "plotly.min.js", *(f"{Path(name).stem}.html" for name in course)]
    with claim_folder(folder, names, overwrite=True) as claim:
        notebooks = {}
        for name, lesson in course.items():
            began = time.perf_counter()
            notebooks[Path(name).stem] = ran = _run(name, lesson, {})
            say(f"Ran {name} in {time.perf_counter() - began:.0f} s.")
            if claims := refuted(ran):
                raise InputError(f"{name} says what its output does not bear out. {claims[0]}")
        write_book(notebooks, claim.draft)


def write_book(notebooks: dict[str, NotebookNode], folder: Path) -> None:
    """Write a page for each notebook that has been run, under its name."""
    titles = {name: html.escape(each.cells[0].source.split("\n")[0].lstrip("# ")) for name, each in notebooks.items()}
    exporter = _Exporter(template_name="basic", exclude_input_prompt=True, exclude_output_prompt=True)
    files = {"book.css": _styles(), "plotly.min.js": plotly.offline.get_plotlyjs()}
    for name, notebook in notebooks.items():
        links = (
            f'<a href="{to}.html"{" aria-current=page" if to == name else ""}>{text}</a>' for to, text in titles.items()
        )
        body, _ = exporter.from_notebook_node(_without_widgets(notebook))
        files[f"{name}.html"] = _PAGE.format(title=titles[name], contents="".join(links), body=embed_diagrams(body))
    files["index.html"] = f'<!doctype html><meta http-equiv="refresh" content="0; url={next(iter(titles))}.html">'
    write_texts(folder, files)


def _without_widgets(notebook: NotebookNode) -> NotebookNode:
    """A copy in which each widget is its still picture, and a plotly figure needs no kernel."""
    notebook = nbformat.from_dict(notebook)
    notebook.metadata.pop("widgets", None)
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        data = output.get("data", {})
        if output.get("metadata", {}).get(STILL):  # without the rules that hide it, and the note after it
            data["text/html"] = data["text/html"].partition("</style>")[2].rpartition("<p>")[0] + "</div>"
        if data.pop(WIDGET, None):
            data["text/html"] = '<p class="note">In JupyterLab this has controls.</p>'
        if figure := data.pop(PLOTLY, None):
            plot = plotly.io.to_html(figure, full_html=False, include_plotlyjs="plotly.min.js", validate=False)
            data["text/html"] = plot + data.get("text/html", "")
    return notebook


def _styles() -> str:
    light, dark = (HtmlFormatter(style=name).get_token_style_defs(".highlight") for name in ("default", "github-dark"))
    schemes = (
        f"@media (prefers-color-scheme: {name}) {{{''.join(rules)}}}"
        for name, rules in (("light", light), ("dark", dark))
    )
    return "\n".join([(Path(__file__).parent / "book.css").read_text(encoding="utf-8"), *schemes])
