"""A panorama with depth, as points that can be turned."""

import plotly.graph_objects as go
import torch
from torch import Tensor

from .. import sphere, stereo
from ..show import Gallery, Heat
from .stills import WithFigure

MOST = 30_000  # points: a browser turns these smoothly


class Cloud(WithFigure):
    """The points of a panorama (3, H, W) and its inverse depth (h, 2h), up to `farthest` metres. Drag to turn them."""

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
        super().__init__(
            [dots, centre], scene | {"aspectmode": "data", "camera": {"eye": {"x": 0.5, "y": -1.3, "z": 0.9}}}, 520, 760
        )
        self.children = [self.figure]

    def still(self) -> Gallery:
        return Gallery(dict(zip(("The panorama", "Its inverse depth"), self._pictures, strict=True)))
