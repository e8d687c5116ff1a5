"""Look inside a network while it runs: what its parts return, and where its taps read."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from .. import sphere
from ..nets import DeformableConv
from ..nets.odafp import Sampling
from ..show import BLUE, RED, YELLOW, Table
from ..show.pictures import Picture
from .plots import dots

GROUPS = {"red": RED, "blue": BLUE}  # only the first groups of channels are drawn, or the dots would hide the picture
FOV = 28  # degrees


@contextmanager
def recording(**parts: nn.Module) -> Iterator[dict[str, Any]]:
    """What each named part last returned, through forward hooks that are removed again at the end."""
    kept: dict[str, Any] = {}
    with ExitStack() as hooks:
        for name, part in parts.items():
            hooks.enter_context(
                part.register_forward_hook(lambda _, __, output, name=name: kept.update({name: output}))
            )
        yield kept


def arguments_of(part: nn.Module, network: nn.Module, inputs: Any) -> tuple[Any, ...]:
    """What a `part` of a network is last called with, while the network runs on `inputs`."""
    calls: list[tuple[Any, ...]] = []
    with part.register_forward_pre_hook(lambda _, arguments: calls.append(arguments)):
        network(inputs)
    return calls[-1]


def taps_at(
    longitude: float,
    latitude: float,
    sampling: Sampling,
    flow: Tensor,
    frame: Tensor,
    neighbour: Tensor,
    usual: Sampling | None = None,
) -> dict[str, Picture | Table]:
    """Where one feature pixel of a `frame` reads its `neighbour`, both (3, H, W). `flow` (2, h, w) is in pixels.

    With `usual`, the table also says how far `sampling` is from that.
    """
    height, width = size = sphere.size_of(flow)
    clicked = sphere.lonlat_to_pixel(torch.tensor([longitude, latitude]).deg2rad(), size).round()
    x, y = int(clicked[0]) % width, int(clicked[1].clamp(0, height - 1))
    here, target = (sphere.pixel_to_direction(torch.tensor([[x, y]]) + step, size) for step in (0.0, flow[:, y, x]))
    taps = sphere.pixel_to_direction(DeformableConv.places(sampling.offsets)[0, :, :, y, x], size)  # (G, 9, 3)
    modulation, guidance = sampling.modulation[0, :, :, y, x], sampling.guidance[..., y, 0]

    figures = {
        "mean offset from the flow (pixels)": (sampling.offsets[0, ..., y, x] - flow[:, y, x]).norm(dim=-1).mean(1),
        "least modulation": modulation.amin(1),
        "most modulation": modulation.amax(1),
        "mean guidance of offsets": guidance[..., :2].mean((1, 2)),
        "mean guidance of modulation": guidance[..., 2].mean(1),
    }
    if usual:
        moved = (sampling.offsets - usual.offsets)[0, ..., y, x].norm(dim=-1)
        figures["taps moved by the switches (pixels)"] = moved.mean(1)
        figures["modulation changed by them"] = (modulation - usual.modulation[0, :, :, y, x]).abs().mean(1)
    marks = zip(taps, 1 + 9 * modulation, GROUPS.values(), strict=False)
    aim = sphere.direction_to_lonlat(here[0]).rad2deg().tolist()
    return {
        f"Feature pixel ({x}, {y}) of this frame": dots(frame, aim, [(here, 4, YELLOW)], FOV),
        "Its taps in the frame before": dots(neighbour, aim, [*marks, (target, 3, (1, 1, 1))], FOV),
        "By group": Table({name: dict(zip(GROUPS, row, strict=False)) for name, row in figures.items()}, style=".3f"),
    }
