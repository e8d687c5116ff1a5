"""A panorama with depth, as points that can be turned."""

import json
from typing import Any

import plotly.graph_objects as go
import torch
from torch import Tensor

from .. import sphere, stereo
from ..show import Gallery, Heat
from .base import PLOTLY
from .globe import figure_3d

MOST = 30_000  # points: a browser turns these smoothly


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
        lots = area / torch.empty_like(area).exponential_(generator=torch.Generator().manual_seed(0))
        chosen = lots.topk(min(MOST, int((area > 0).sum()))).indices
        right, down, forward = points[chosen].T.numpy()
        marker = {"size": 2, "color": ["#" + bytes(colour).hex() for colour in colours[chosen.numpy()]]}
        dots = go.Scatter3d(x=right, y=forward, z=-down, mode="markers", marker=marker)
        centre = go.Scatter3d(x=[0], y=[0], z=[0], mode="markers", marker={"color": "#e64d1a", "size": 5})
        titles = {"xaxis": "right, m", "yaxis": "forward, m", "zaxis": "up, m"}
        scene = {axis: {"title": title, "color": "#888", "showspikes": False} for axis, title in titles.items()}
        view = {"aspectmode": "data", "camera": {"eye": {"x": 0.65, "y": -1.7, "z": 1.2}}}
        self.figure = figure_3d([dots, centre], scene | view, 520, 760)

    def still(self) -> Gallery:
        return Gallery(dict(zip(("The panorama", "Its inverse depth"), self._pictures, strict=True)))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        return {PLOTLY: json.loads(self.figure.to_json()), "text/html": self.still()._repr_html_()}
