"""The two 3-D figures, in plotly: a globe that shares a point with its panorama, and a point cloud."""

import json
from typing import Any

import ipywidgets
import plotly.graph_objects as go
import torch
import traitlets
from plotly.offline import get_plotlyjs
from torch import Tensor

from .. import media, sphere, stereo
from ..show import Gallery, Heat, Table
from ..show.viewer import WEB as SHARED
from .base import PLOTLY, WEB, Picker, Scripted, WithStill

GRID = (96, 192)  # of the mesh's corners
MAX_POINTS = 30_000  # a browser turns these smoothly


def _scene_axes(degrees: Tensor, radius: float = 1.0) -> dict[str, Tensor]:
    """Places (..., 2) in plotly's axes, laid out like a globe of the Earth: from outside, east is to the right."""
    right, down, forward = (radius * sphere.lonlat_to_direction(degrees.deg2rad())).unbind(-1)
    return {"x": forward, "y": right, "z": -down}


def _arrays(fields: dict[str, Tensor]) -> dict[str, Any]:
    return {name: field.flatten().numpy() for name, field in fields.items()}


def _figure(traces: list[Any], scene: dict[str, Any], height: int, width: int) -> go.Figure:
    """A figure with no margins, on the page's own background."""
    layout = {"height": height, "width": width, "margin": dict.fromkeys("lrtb", 0), "showlegend": False}
    return go.Figure(traces, layout | {"template": "none", "paper_bgcolor": "rgba(0,0,0,0)", "scene": scene})


class _Ball(Scripted):
    """Shows the globe's figure. plotly's own widget is a 5 MB script, which often misses anywidget's deadline."""

    scripts = (SHARED / "sphere.js", WEB / "ball.js")
    library = traitlets.Unicode().tag(sync=True)  # plotly.js
    figure = traitlets.Unicode().tag(sync=True)  # as JSON
    marks = traitlets.Dict().tag(sync=True)  # the parts of the figure that follow the point
    point: Any = traitlets.List().tag(sync=True)


class Globe(WithStill, ipywidgets.VBox):
    """Click the panorama (3, H, W) or the globe. Both mark the point, its row and its column."""

    def __init__(self, image: Tensor, longitude: float = 40.0, latitude: float = 25.0) -> None:
        rows, columns = GRID
        spans = torch.linspace(-180, 180, columns + 1), torch.linspace(90, -90, rows + 1)
        places = torch.stack(torch.meshgrid(*spans, indexing="xy"), -1)
        colours = sphere.sample_lonlat(sphere.resize(image, GRID), places.deg2rad())
        corner = (torch.arange(rows)[:, None] * (columns + 1) + torch.arange(columns)).flatten().int()
        below = corner + columns + 1
        faces = {"i": (corner, corner + 1), "j": (below, below), "k": (corner + 1, below + 1)}
        ball = go.Mesh3d(
            **_arrays(_scene_axes(places) | {name: torch.cat(two) for name, two in faces.items()}),
            vertexcolor=media.to_frames(colours).reshape(-1, 3),
            lighting={"ambient": 1, "diffuse": 0.15, "specular": 0, "fresnel": 0},
            hoverinfo="skip",
        )
        lines = (go.Scatter3d(mode="lines", line={"color": c, "width": 5}, hoverinfo="skip") for c in ("gold", "cyan"))
        mark = go.Scatter3d(mode="markers", marker={"color": "#e64d1a", "size": 7}, hoverinfo="skip")
        scene = {f"{axis}axis": {"visible": False, "showspikes": False, "range": [-1.1, 1.1]} for axis in "xyz"}
        self.figure = _figure([ball, *lines, mark], scene | {"aspectmode": "cube"}, 320, 320)

        self.picker, self.readout = Picker(image, (longitude, latitude)), ipywidgets.HTML()
        self._ball = _Ball(library=get_plotlyjs(), figure=self.figure.to_json(), layout={"flex": "none"})
        traitlets.link((self.picker, "point"), (self._ball, "point"))
        self.picker.observe(self._mark, "point")
        self._mark()
        side_by_side = ipywidgets.HBox([self.picker, self._ball], layout={"align_items": "center"})
        super().__init__([side_by_side, self.readout])

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """The figure needs no kernel to turn, so it goes into the output too, for the book."""
        return super()._repr_mimebundle_(**options) | {PLOTLY: json.loads(self.figure.to_json())}

    def _mark(self, _: object = None) -> None:
        point = torch.tensor(self.picker.point, dtype=torch.float32)
        sweep = torch.linspace(-1, 1, 91)
        row, column = sphere.vectors(180 * sweep, point[1]), sphere.vectors(point[0], 90 * sweep)
        eye = _scene_axes(sphere.vectors(point[0] - 15, point[1].clamp(-70, 70)), 1.35)
        marks = self.figure.data[1:]
        for trace, places in zip(marks, (row, column, point), strict=True):
            trace.update({name: field.flatten().tolist() for name, field in _scene_axes(places, 1.01).items()})
        camera = {
            "eye": {name: float(field) for name, field in eye.items()},
            "center": {"x": 0, "y": 0, "z": 0},
            "up": {"x": 0, "y": 0, "z": 1},
        }
        self.figure.layout.scene.camera = camera
        self._ball.marks = {"traces": {axis: [trace[axis] for trace in marks] for axis in "xyz"}, "camera": camera}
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


class Cloud:
    """The points of a panorama (3, H, W) and its inverse depth (h, 2h), up to `farthest` metres. Drag to turn them.

    Its plotly `figure` needs no kernel.
    """

    def __init__(self, panorama: Tensor, inverse_depth: Tensor, farthest: float = 12.0) -> None:
        self._pictures = panorama, Heat(inverse_depth, round(float(inverse_depth.nan_to_num().max()), 1), unit=" / m")
        points, colours = stereo.point_cloud(panorama, inverse_depth)
        distance = sphere.length(points)
        # A pixel covers more surface the farther it is, and less towards a pole.
        area = distance * torch.hypot(points[:, 0], points[:, 2]) * (distance < farthest)
        priority = area / torch.empty_like(area).exponential_(generator=torch.Generator().manual_seed(0))
        chosen = priority.topk(min(MAX_POINTS, int((area > 0).sum()))).indices
        right, down, forward = points[chosen].T.numpy()
        marker = {"size": 2, "color": ["#" + bytes(colour).hex() for colour in colours[chosen.numpy()]]}
        dots = go.Scatter3d(x=right, y=forward, z=-down, mode="markers", marker=marker)
        centre = go.Scatter3d(x=[0], y=[0], z=[0], mode="markers", marker={"color": "#e64d1a", "size": 5})
        titles = {"xaxis": "right, m", "yaxis": "forward, m", "zaxis": "up, m"}
        scene = {axis: {"title": title, "color": "#888", "showspikes": False} for axis, title in titles.items()}
        view = {"aspectmode": "data", "camera": {"eye": {"x": 0.75, "y": -1.95, "z": 1.4}, "center": {"z": -0.2}}}
        self.figure = _figure([dots, centre], scene | view, 520, 760)

    def still(self) -> Gallery:
        return Gallery(dict(zip(("The panorama", "Its inverse depth"), self._pictures, strict=True)))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        return {PLOTLY: json.loads(self.figure.to_json()), "text/html": self.still()._repr_html_()}
