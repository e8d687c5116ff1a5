"""Pictures side by side: galleries and tables as plain HTML, and sheets that set a result against its input."""

import math
from collections.abc import Mapping
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from .. import masks, media, sphere
from .._support.threads import parallel_map
from ..media import Frame, Hole
from ..removal import Result
from .pictures import YELLOW, Heat, Picture, address, aim_at, as_frame, jpeg, lossless_address, opacity, shrunk

_FEW_PIXELS = 200  # a narrower picture shows its pixels as squares
_BAR = "rgba(38, 140, 242, 0.35)"


class Table:
    """Rows of figures by name: `{row: {column: value}}`. With `bars`, cells have bars, full at that value."""

    def __init__(
        self, rows: Mapping[Any, Mapping[str, Any]], corner: str = "", style: str = ".2f", bars: float | None = None
    ) -> None:
        self.rows, self.corner, self.style, self.bars = rows, corner, style, bars
        self.columns = list(dict.fromkeys(column for row in rows.values() for column in row))

    @classmethod
    def of_columns(cls, columns: Mapping[str, Mapping[Any, Any]], *options: Any, **more: Any) -> "Table":
        """From `{column: {row: value}}`."""
        names = dict.fromkeys(name for column in columns.values() for name in column)
        return cls(
            {name: {title: each.get(name, "") for title, each in columns.items()} for name in names}, *options, **more
        )

    def _text(self, value: Any) -> str:
        if isinstance(value, str | int):
            return str(value)
        return "–" if math.isnan(value) else format(float(value), self.style)

    def _cell(self, value: Any) -> str:
        share = 0.0 if isinstance(value, str) or not self.bars else min(float(value) / self.bars, 1)
        bar = f"; background: linear-gradient(90deg, {_BAR} {6 * share:.2f}em, transparent 0)" if share > 0 else ""
        return f'<td style="text-align: right; min-width: 6em{bar}">{escape(self._text(value))}</td>'

    def _repr_html_(self) -> str:
        head = "".join(f'<th style="text-align: right">{escape(name)}</th>' for name in self.columns)
        body = "".join(
            f'<tr><th style="text-align: left">{escape(str(name))}</th>'
            + "".join(self._cell(row.get(column, "")) for column in self.columns)
            + "</tr>"
            for name, row in self.rows.items()
        )
        return (
            '<table style="font-variant-numeric: tabular-nums; font-size: 13px; margin: 0">'
            f'<thead><tr><th style="text-align: left">{escape(self.corner)}</th>{head}</tr></thead>'
            f"<tbody>{body}</tbody></table>"
        )

    def __repr__(self) -> str:
        cells = ({column: self._text(value) for column, value in row.items()} for row in self.rows.values())
        return "\n".join(f"{name}: {row}" for name, row in zip(self.rows, cells, strict=True))


class Gallery:
    """Pictures and tables under their titles, in rows of `columns`. The pictures of a row get one height."""

    def __init__(self, items: Mapping[str, Picture | Table], columns: int | None = None) -> None:
        self.items, self.columns = items, columns or len(items)

    def _repr_html_(self) -> str:
        cells = [_figure(str(title), item) for title, item in self.items.items()]
        rows = ("".join(cells[first : first + self.columns]) for first in range(0, len(cells), self.columns))
        return "".join(
            f'<div style="display: flex; gap: 8px; margin: 4px 0 8px; max-width: 1100px">{row}</div>' for row in rows
        )

    def __repr__(self) -> str:
        return f"<Gallery: {'; '.join(map(str, self.items))}>"


def _figure(title: str, item: Picture | Table) -> str:
    if isinstance(item, Table):
        grow, content = 2.0, f'<div class="jp-RenderedHTMLCommon" style="padding: 0">{item._repr_html_()}</div>'
    else:
        frame = as_frame(item)
        grow, coarse = frame.shape[1] / frame.shape[0], frame.shape[1] < _FEW_PIXELS
        source = lossless_address(item) if coarse or opacity(item) is not None else address(jpeg(frame, 93))
        rendering = "pixelated" if coarse else "auto"
        style = f"width: 100%; display: block; margin: 0; border-radius: 3px; image-rendering: {rendering}"
        content = f'<img src="{source}" alt="{escape(title)}" style="{style}">'
        content += _scale(item) if isinstance(item, Heat) else ""
    caption = f'<div style="font-size: 13px; line-height: 1.35; margin-top: 3px">{escape(title)}</div>'
    return (
        f'<div style="flex: {100 * grow:.0f} 1 0; min-width: 0; max-width: {380 * grow:.0f}px">{content}{caption}</div>'
    )


def _scale(heat: Heat) -> str:
    ramp = lossless_address(Heat(torch.linspace(0, 1, 64)[None]))
    return (
        '<div style="display: flex; gap: 6px; align-items: center; font-size: 11px; line-height: 1.5">'
        f'{heat.low:g}<img src="{ramp}" alt="" style="flex: 1; min-width: 0; height: 6px; margin: 0">'
        f"{heat.high:g}{escape(heat.unit)}</div>"
    )


FOV = 80  # degrees
_OUTLINE = [round(255 * level) for level in YELLOW]


def comparison(result: Result, frame: int | None = None, width: int = 640) -> Frame:
    """One frame, by default the middle one, as an RGB picture (width, 1.5 width, 3)."""
    index = len(result.after) // 2 if frame is None else frame
    return _before_and_after(result, index, width, aim_at(result.holes[[index]]))


def comparison_video(result: Result, path: Path, width: int = 640, frames: int | None = None) -> None:
    """Write `comparison` of every frame, or of the first `frames`, as a flat video. `path` is replaced."""
    aim, shown = aim_at(result.holes[:frames]), range(len(result.after))[:frames]
    sheets = np.stack(parallel_map(lambda index: _before_and_after(result, index, width, aim), shown))
    like = replace(media.from_array(sheets), rate=result.source.rate)
    everywhere = np.ones(like.size, bool)
    media.write_footage(((each, everywhere) for each in sheets), path, like, spherical=False)


def _before_and_after(result: Result, index: int, width: int, aim: tuple[float, float]) -> Frame:
    return sheet({"before": result.before[index], "after": result.after[index]}, result.holes[index], width, aim)


def sheet(frames: Mapping[str, Frame], hole: Hole | None, width: int, aim: tuple[float, float]) -> Frame:
    """A labelled row for each frame: the panorama, and the view towards `aim`. The first has its hole outlined."""
    side = width // 4 * 2
    rows: list[Frame] = []
    for label, stored in frames.items():
        frame = shrunk(stored, 4 * side)
        flat = cv2.resize(
            frame, (2 * side, side), interpolation=cv2.INTER_AREA if len(frame) > side else cv2.INTER_CUBIC
        )
        view = sphere.stored_view(frame, (side, side), FOV, *aim, mode="bicubic")
        if hole is not None and not rows:
            hole = masks.fit(hole, (side, 2 * side))
            in_view = sphere.to_perspective(torch.tensor(hole)[None], (side, side), FOV, *aim)[0].numpy() > 0.5
            flat[_outline(hole)] = view[_outline(in_view)] = _OUTLINE
        (length, _), _ = cv2.getTextSize(label, cv2.FONT_HERSHEY_SIMPLEX, 0.6, 1)
        cv2.rectangle(flat, (6, 6), (20 + length, 30), (25, 25, 25), cv2.FILLED)
        cv2.putText(flat, label, (13, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 1, cv2.LINE_AA)
        view[:, :2] = 255
        row = np.hstack([flat, view])
        if rows:
            row[:2] = 255
        rows.append(row)
    return np.vstack(rows)


def _outline(hole: Hole) -> Hole:
    return (cv2.dilate(hole.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0) & ~hole
