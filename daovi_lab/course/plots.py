"""The lessons' drawings. Each returns a picture, for a `Gallery`."""

from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import torch
from torch import Tensor

from .. import media, sphere
from ..media import Frame
from ..show import YELLOW, tinted
from ..show.charts import curves
from ..show.pictures import Colour, as_frame

__all__ = ["arrows", "curves", "dots", "feature_colours", "graticule", "outlined", "view"]

_SUBPIXEL_BITS = 4


def view(image: Tensor, longitude: float = 0.0, latitude: float = -90.0, fov: float = 90.0, side: int = 300) -> Tensor:
    """A square look (3, side, side) at a panorama (3, H, W), by default straight down."""
    return sphere.to_perspective(image, (side, side), fov, longitude, latitude, mode="bicubic")


def outlined(image: Tensor, hole: Tensor) -> Tensor:
    """A panorama (3, H, W) with a line just outside its hole (H, W)."""
    return tinted(image, sphere.grow(hole, 200 / len(hole)) & ~hole, strength=0.8)


def feature_colours(features: Tensor, like: Tensor) -> Tensor:
    """Features (C, h, w) as a picture: its colours are the three mixtures of channels that vary most in `like`."""
    mean = like.mean((1, 2), keepdim=True)
    mixtures = torch.linalg.svd((like - mean).flatten(1), full_matrices=False).U[:, :3]
    return 0.5 + torch.einsum("chw,ck->khw", features - mean, mixtures) / (8 * like.std())


def graticule(width: int = 720, step: int = 30) -> Tensor:
    """A pale panorama (3, H, W) with a line every `step` degrees."""
    size = (width // 2, width)
    degrees = sphere.pixel_to_lonlat(sphere.pixel_grid(size), size).rad2deg()
    lines = ((degrees + step / 2) % step - step / 2).abs().amin(-1) < 360 / width
    return tinted(torch.full((3, *size), 0.93), lines, (0.6, 0.6, 0.6), 1)


def arrows(image: Tensor, flow: Tensor, scale: float = 1.0, every: int = 12) -> Frame:
    """A panorama (3, H, W), upsampled, with a flow in pixels (2, H, W) drawn on it `scale` times too long."""
    zoom = 720 / image.shape[-1]
    picture = as_frame(0.75 * sphere.resize(image, (360, 720)))
    fields = torch.cat([sphere.pixel_grid(sphere.size_of(flow)), flow.movedim(0, -1)], -1)
    for start, step in fields[every // 2 :: every, every // 2 :: every].reshape(-1, 2, 2):
        tail, head = (_fixed((point + 0.5) * zoom) for point in (start, start + scale * step))
        cv2.arrowedLine(picture, tail, head, _levels(YELLOW), 1, cv2.LINE_AA, _SUBPIXEL_BITS, 0.25)
    return picture


def dots(image: Tensor, aim: Sequence[float], marks: Iterable[tuple[Tensor, Any, Colour]], fov: float) -> Frame:
    """A `view` with dots on it. Each mark is directions (N, 3), their radii (N,) or one radius, and a colour."""
    picture = media.to_frames(view(image, aim[0], aim[1], fov))
    camera, axes = sphere.Pinhole((len(picture), len(picture)), fov), sphere.rotation_matrix(*aim)
    for directions, radii, colour in marks:
        places = camera.project(sphere.turn(directions, axes.mT)).clamp(-1e4, 1e4)
        for place, radius in zip(places, torch.as_tensor(radii).expand(len(places)).tolist(), strict=True):
            for levels, more in (([0, 0, 0], 1), (_levels(colour), 0)):
                size = round((radius + more) * 2**_SUBPIXEL_BITS)
                cv2.circle(picture, _fixed(place), size, levels, cv2.FILLED, cv2.LINE_AA, _SUBPIXEL_BITS)
    return picture


def _fixed(place: Tensor) -> list[int]:
    return (place * 2**_SUBPIXEL_BITS).round().int().tolist()


def _levels(colour: Colour) -> list[int]:
    return [round(255 * level) for level in colour]
