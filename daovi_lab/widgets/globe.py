"""A panorama and a plotly globe that share one point."""

from typing import Any

import ipywidgets
import plotly.graph_objects as go
import torch
from torch import Tensor

from .. import media, sphere
from ..show import Gallery, Table
from .explore import Picker
from .stills import WithFigure

GRID = (96, 192)  # of the mesh's corners


def _scene_axes(degrees: Tensor, radius: float = 1.0) -> dict[str, Tensor]:
    """Places (..., 2) in plotly's axes, laid out like a globe of the Earth: from outside, east is to the right."""
    right, down, forward = (radius * sphere.lonlat_to_direction(degrees.deg2rad())).unbind(-1)
    return {"x": forward, "y": right, "z": -down}


def _arrays(fields: dict[str, Tensor]) -> dict[str, Any]:
    return {name: field.flatten().numpy() for name, field in fields.items()}


class Globe(WithFigure):
    """Click the panorama (3, H, W) or the globe. Both mark the point, its row and its column."""

    def __init__(self, image: Tensor, longitude: float = 40.0, latitude: float = 25.0) -> None:
        rows, columns = GRID
        spans = torch.linspace(-180, 180, columns + 1), torch.linspace(90, -90, rows + 1)
        self._places = torch.stack(torch.meshgrid(*spans, indexing="xy"), -1)
        colours = sphere.sample_lonlat(sphere.resize(image, GRID), self._places.deg2rad())
        corner = (torch.arange(rows)[:, None] * (columns + 1) + torch.arange(columns)).flatten().int()
        below = corner + columns + 1
        faces = {"i": (corner, corner + 1), "j": (below, below), "k": (corner + 1, below + 1)}
        ball = go.Mesh3d(
            **_arrays(_scene_axes(self._places) | {name: torch.cat(two) for name, two in faces.items()}),
            vertexcolor=media.to_frames(colours).reshape(-1, 3),
            lighting={"ambient": 1, "diffuse": 0.15, "specular": 0, "fresnel": 0},
            hoverinfo="none",
        )
        lines = (go.Scatter3d(mode="lines", line={"color": c, "width": 5}, hoverinfo="skip") for c in ("gold", "cyan"))
        mark = go.Scatter3d(mode="markers", marker={"color": "#e64d1a", "size": 7}, hoverinfo="skip")
        scene = {f"{axis}axis": {"visible": False, "showspikes": False, "range": [-1.1, 1.1]} for axis in "xyz"}
        super().__init__([ball, *lines, mark], scene | {"aspectmode": "cube"}, 320, 320)
        self.figure.data[0].on_click(self._clicked)

        self.picker, self.readout = Picker(image, (longitude, latitude)), ipywidgets.HTML()
        self.picker.observe(self._mark, "point")
        self._mark()
        side_by_side = ipywidgets.HBox([self.picker, self.figure], layout={"align_items": "center"})
        self.children = [side_by_side, self.readout]

    def _clicked(self, _: object, points: Any, __: object) -> None:
        if points.point_inds:
            self.picker.point = self._places.flatten(0, 1)[points.point_inds[0]].tolist()

    def _mark(self, _: object = None) -> None:
        point = torch.tensor(self.picker.point, dtype=torch.float32)
        sweep = torch.linspace(-1, 1, 91)
        row, column = sphere.vectors(180 * sweep, point[1]), sphere.vectors(point[0], 90 * sweep)
        eye = _scene_axes(sphere.vectors(point[0] - 15, point[1].clamp(-70, 70)), 1.35)
        with self.figure.batch_update():
            for trace, places in zip(self.figure.data[1:], (row, column, point), strict=True):
                trace.update({name: field.flatten().tolist() for name, field in _scene_axes(places, 1.01).items()})
            self.figure.layout.scene.camera.eye = {name: float(field) for name, field in eye.items()}
        self.readout.value = Gallery({"Gold is the point's row, and cyan its column.": self._table()})._repr_html_()

    def _table(self) -> Table:
        lonlat = torch.tensor(self.picker.point, dtype=torch.float32).deg2rad()
        x, y = sphere.lonlat_to_pixel(lonlat, sphere.size_of(self.picker.image)).tolist()
        direction = ", ".join(f"{value:.2f}" for value in sphere.lonlat_to_direction(lonlat))
        figures = {"pixel (x, y)": f"{x:.1f}, {y:.1f}", "direction": direction}
        angles = {
            name: f"{value:.1f}°" for name, value in zip(("longitude", "latitude"), self.picker.point, strict=True)
        }
        return Table({"": angles | figures})

    def still(self) -> Gallery:
        return Gallery({"The panorama": self.picker.marked(), "The point": self._table()})
