"""Tensors as pictures that a person can read, and those as something that a browser can load."""

import base64
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from .. import masks, media, sphere
from ..media import Frame, Hole

Colour = tuple[float, float, float]
# After Okabe and Ito: they stay apart for readers who confuse red and green.
YELLOW, BLUE, RED, GREEN = (1.0, 0.84, 0.04), (0.15, 0.55, 0.95), (0.9, 0.3, 0.1), (0.0, 0.7, 0.5)


@dataclass(frozen=True)
class Heat:
    """Values (H, W) to be shown in colour, from `low` to `high`, with a scale under them."""

    values: Tensor
    high: float = 1.0
    low: float = 0.0
    unit: str = ""

    def picture(self) -> Frame:
        shares = (self.values.detach().float().cpu() - self.low) / (self.high - self.low)
        levels = (255 * shares.clamp(0, 1).nan_to_num()).round().byte().contiguous().numpy()
        picture = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB)
        picture[shares.isnan().numpy()] = 128
        return picture


Picture = Tensor | Frame | Heat


def as_frame(picture: Picture) -> Frame:
    """RGB bytes (H, W, 3) of a tensor (3, H, W), of grey levels or a mask (H, W), or of a stored frame."""
    if isinstance(picture, Heat):
        return picture.picture()
    if isinstance(picture, Tensor) and picture.ndim == 3:
        picture = picture[:3]
    if picture.ndim == 2 or isinstance(picture, Tensor):
        return media.to_frames(torch.as_tensor(picture).float().expand(3, -1, -1))
    return np.ascontiguousarray(media.to_eight_bits(picture[..., :3]))


def opacity(picture: Picture) -> Frame | None:
    """The fourth channel as bytes (H, W), if a picture has one."""
    if isinstance(picture, Heat) or picture.ndim != 3:
        return None
    if isinstance(picture, Tensor):
        return as_frame(picture[3])[..., 0] if len(picture) == 4 else None
    return media.to_eight_bits(picture[..., 3]) if picture.shape[-1] == 4 else None


def lossless_address(picture: Picture) -> str:
    """A picture as a PNG file in a `data:` address. It keeps its transparency."""
    colours, alpha = as_frame(picture)[..., ::-1], opacity(picture)
    return address(png(colours if alpha is None else np.dstack([colours, alpha])))


def shrunk(frame: Frame, width: int) -> Frame:
    """A stored panorama as RGB bytes, at most `width` wide."""
    if frame.shape[1] > width:
        frame = cv2.resize(frame, (width, width // 2), interpolation=cv2.INTER_AREA)
    return as_frame(frame)


def tinted(image: Tensor, where: Tensor, colour: Colour = YELLOW, strength: float = 0.6) -> Tensor:
    """Pictures (..., 3, H, W) with the pixels `where` (..., H, W) washed in a colour."""
    return torch.lerp(image, image.new_tensor(colour).view(3, 1, 1), strength * where.unsqueeze(-3).to(image.dtype))


def flow_colours(flow: Tensor, degrees: float) -> Tensor:
    """A flow (3, H, W) as a picture: the hue is its direction, and white to full colour is 0 to `degrees`."""
    east, south = ((flow * tangent).sum(0) for tangent in sphere.tangents(sphere.size_of(flow), flow.device))
    return _step_colours(east.rad2deg() / degrees, south.rad2deg() / degrees)


def flow_key(side: int = 240) -> Tensor:
    """The key to `flow_colours`, as an RGBA picture (4, side, side): each place has the colour of the step to it."""
    east, south, height = _disc(side)
    return _cut_out(_step_colours(east, south), height)


def _step_colours(east: Tensor, south: Tensor) -> Tensor:
    hue = torch.atan2(south, east).rad2deg() % 360
    hsv = torch.stack([hue, torch.hypot(east, south).clamp_max(1), torch.ones_like(hue)], -1)
    return torch.from_numpy(cv2.cvtColor(hsv.cpu().numpy(), cv2.COLOR_HSV2RGB)).movedim(-1, 0)


def as_globe(image: Tensor, longitude: float = 0.0, latitude: float = 0.0, side: int = 320) -> Tensor:
    """A panorama (3, H, W) on a ball, seen from far above one place, as an RGBA picture (4, side, side)."""
    x, y, depth = _disc(side)
    ball = sphere.look(image, sphere.vectors(x, y, depth), sphere.rotation_matrix(longitude, latitude))
    return _cut_out(ball * (0.7 + 0.3 * depth), depth)


def _disc(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """x, y and z (side, side) of a unit ball that fills a picture. z is 0 outside it."""
    x, y = ((sphere.pixel_grid((side, side)) + 0.5) * (2.04 / side) - 1.02).unbind(-1)
    return x, y, (1 - x * x - y * y).clamp_min(0).sqrt()


def _cut_out(picture: Tensor, z: Tensor) -> Tensor:
    return torch.cat([picture, (8 * z).clamp_max(1)[None]])


def aim_at(holes: Hole | Tensor) -> tuple[float, float]:
    """The yaw and pitch in degrees at which holes (T, H, W) are thickest."""
    size = (32, 64)
    cover = np.mean([masks.fit(hole, size) for hole in np.asarray(holes)[:: 1 + len(holes) // 16]], 0)
    peak = sphere.shepard_filter(torch.from_numpy(cover), core=4).argmax()
    yaw, pitch = sphere.direction_to_lonlat(sphere.pixel_directions(size).flatten(0, 1)[peak]).rad2deg().tolist()
    return (0.0, float(np.sign(pitch)) * 90) if abs(pitch) > 70 else (yaw, pitch)


def jpeg(frame: Frame, quality: int = 90) -> bytes:
    """RGB bytes (H, W, 3) as a JPEG file, with colour at full resolution."""
    options = [
        cv2.IMWRITE_JPEG_QUALITY,
        quality,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    ]
    return cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def png(pixels: Any) -> bytes:
    """Grey levels (H, W), or channels in OpenCV's order, as a PNG file."""
    return cv2.imencode(".png", pixels, [cv2.IMWRITE_PNG_COMPRESSION, 5])[1].tobytes()


def address(file: bytes) -> str:
    """A JPEG or PNG file as a `data:` address."""
    return f"data:image/{'png' if file[1:4] == b'PNG' else 'jpeg'};base64,{base64.b64encode(file).decode()}"
