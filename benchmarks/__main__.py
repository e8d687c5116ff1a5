"""Time everything, or some cases, and write their tables into docs/speed.md. With your own files it only prints."""

import argparse
import inspect
import re
import tempfile
from pathlib import Path

from .course import lessons, sliders, studio
from .geometry import geometry, rigs
from .inpainting import large, small, start, tenfold, tracking
from .research import evaluation, sweep, training

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
ALL = (start, small, large, tenfold, tracking, geometry, rigs, evaluation, training, sweep, lessons, studio, sliders)
CASES = {case.__name__: case for case in ALL}


def write_section(name: str, rows: list[str]) -> None:
    """A case's docstring gives the heading, and then the method."""
    title, method = inspect.cleandoc(CASES[name].__doc__ or "").split(". ", 1)
    head, *sections = re.split(r"(?m)^<!-- (\w+) -->\n", PAGE.read_text(encoding="utf-8"))
    texts = dict(zip(sections[::2], sections[1::2], strict=True))
    table = "\n".join(["| work | time | ratio | peak memory |", "|---|---|---|---|", *rows])
    texts[name] = f"## {title}\n\n{method}\n\n{table}\n\n"
    page = head + "".join(f"<!-- {case} -->\n{texts[case].rstrip()}\n\n" for case in CASES if case in texts)
    PAGE.write_text(page.rstrip() + "\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--frames", type=Path, help="for `small`: your own 100 frames")
    parser.add_argument("--masks", type=Path, help="and their masks")
    parser.add_argument("--clip", type=Path, help="for `large`: your own video")
    parser.add_argument("--device", default="cpu", help="for `training`")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.cases or CASES:
            rows = []
            for row in CASES[name](Path(folder), options):
                print(row, flush=True)
                rows.append(str(row))
            if not (options.frames or options.masks or options.clip) and options.device == "cpu":
                write_section(name, rows)


main()
