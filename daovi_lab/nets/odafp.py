"""Omnidirectional Depth-Assisted Feature Propagation: section 3.3 and Figure 4 of the paper."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from .. import sphere
from ..sphere import size_of
from .architecture import Architecture
from .deformable import TAPS, DeformableConv, read_at
from .layers import LEAK, ACDConv, SphereConv, join

MAX_OFFSET = 3.0  # feature pixels from where the flow points, before guidance


def _two_layers(inputs: int, outputs: int, on_sphere: bool, gain: float = 1.0) -> nn.Sequential:
    first, second = SphereConv(inputs, outputs, on_sphere), SphereConv(outputs, outputs, on_sphere, gain=gain)
    return nn.Sequential(first, nn.LeakyReLU(LEAK), second)


class DistortionGuidance(nn.Module):
    """The Distortion Guidance Generator: from the distortion map of Eq. 10 to the guidance G.

    The map is the same all along a row, so one column of it is enough. G starts near 1.
    """

    def __init__(self, channels: int, hidden: int = 16) -> None:
        super().__init__()
        # Past a pole comes the same latitude again.
        self.lift, self.value, self.attention = (
            nn.Conv1d(inputs, outputs, 3, padding=1, padding_mode="replicate")
            for inputs, outputs in ((1, hidden), (hidden, channels), (hidden, channels))
        )
        nn.init.constant_(self.value.get_parameter("bias"), 2)

    def forward(self, height: int) -> Tensor:
        """G (C, H, 1) for features of this height."""
        lifted = self.lift(sphere.area_weights(height, self.lift.weight.device).T).relu()
        return (self.value(lifted).relu() * self.attention(lifted).sigmoid())[..., None]


class Sampling(NamedTuple):
    """How the deformable convolution is to read the neighbour. `DeformableConv.places` says where that is."""

    offsets: Tensor  # (N, G, 9, 2, h, w): in feature pixels, the flow included
    modulation: Tensor  # (N, G, 9, h, w) in 0 to 1
    guidance: Tensor  # (G, 9, 3, h, 1): what weighted each tap's x, y and modulation


class OffsetNetwork(nn.Module):
    """Four convolutions, the second an ACDConv, whose output is weighted by the guidance."""

    def __init__(self, inputs: int, design: Architecture) -> None:
        super().__init__()
        width, on_sphere, outputs = design.offset_width, design.sphere_padding, design.offset_groups * TAPS * 3
        self.layers = nn.Sequential(
            SphereConv(inputs, width, on_sphere),
            nn.LeakyReLU(0.1),
            ACDConv(width, on_sphere) if design.acdconv else SphereConv(width, width, on_sphere),
            nn.LeakyReLU(0.1),
            SphereConv(width, width, on_sphere),
            nn.LeakyReLU(0.1),
            SphereConv(width, outputs, on_sphere, gain=0.02),  # the taps start by following the flow
        )
        self.guidance = DistortionGuidance(outputs) if design.guidance else None

    def forward(self, context: Tensor, flow: Tensor) -> Sampling:
        """From all that is known of a frame and its neighbour (N, C, h, w), and the flow in pixels (N, 2, h, w)."""
        raw = self.layers(context).float().contiguous().unflatten(1, (-1, TAPS, 3))
        guidance = self.guidance(raw.shape[-2]).float() if self.guidance else raw.new_ones(raw.shape[1:-1])
        guidance = guidance.view(*raw.shape[1:-1], 1)
        offsets = MAX_OFFSET * raw[:, :, :, :2].tanh() * guidance[:, :, :2] + flow[:, None, None]
        return Sampling(offsets, (raw[:, :, :, 2] * guidance[:, :, 2]).sigmoid(), guidance)


class Sweep(nn.Module):
    """Propagation in one direction of time."""

    def __init__(self, design: Architecture) -> None:
        super().__init__()
        channels, self.on_sphere = design.features, design.sphere_padding
        self.offsets = OffsetNetwork(2 * channels + 5 + design.depth * design.depth_width, design)
        self.deformable = DeformableConv(channels, self.on_sphere)
        self.merge = _two_layers(2 * channels + 2, channels, self.on_sphere, gain=0.3)

    def align(self, current: Tensor, neighbour: Tensor, link: Tensor, context: Tensor) -> Tensor:
        """The neighbour's features (N, C, h, w) moved onto the current frame's.

        `link` (N, 3, h, w) is the flow to the neighbour in pixels and its validity; `context` is masks and depth.
        """
        flow, valid = link.split(2, 1)
        warped = read_at(neighbour, sphere.pixel_grid(size_of(flow), flow.device) + flow.movedim(1, -1), self.on_sphere)
        # Next to a pole a small step is many columns, so the network is shown the flow on a log scale.
        sampling = self.offsets(join(current, warped, flow.asinh(), valid, context), flow)
        return self.deformable(neighbour, sampling.offsets, sampling.modulation)

    def forward(self, features: Tensor, links: Tensor, context: Tensor) -> Tensor:
        """Carry features (T, N, C, h, w) from the first frame on. `links` lead from each to the one before."""
        done: list[Tensor] = []
        for current, link, known in zip(features, links, context, strict=True):
            aligned = self.align(current, done[-1], link, known) if done else current
            done.append(aligned + self.merge(join(current, aligned, known[:, :2])))
        return torch.stack([frame.permute(0, 2, 3, 1) for frame in done]).permute(0, 1, 4, 2, 3)


class ODAFP(nn.Module):
    """A sweep from the last frame to the first, one back over its result, and the two fused."""

    def __init__(self, design: Architecture) -> None:
        super().__init__()
        on_sphere = design.sphere_padding
        self.depth_encoder = _two_layers(2, design.depth_width, on_sphere) if design.depth else None
        self.from_future, self.from_past = Sweep(design), Sweep(design)
        self.fuse = _two_layers(2 * design.features + 2, design.features, on_sphere, gain=0.1)

    def forward(self, features: Tensor, masks: Tensor, to_next: Tensor, to_previous: Tensor, depth: Tensor) -> Tensor:
        """Features (B, T, C, h, w) with what their neighbours add. `masks` (B, T, 2, h, w) is M and M̂; see `Inputs`."""
        clips = features.shape[:2]
        context = masks
        if self.depth_encoder:
            context = torch.cat([masks, self.depth_encoder(depth.flatten(0, 1)).unflatten(0, clips)], 2)
        backward = self.from_future(*(part.transpose(0, 1).flip(0) for part in (features, to_next, context))).flip(0)
        forward = self.from_past(backward, to_previous.transpose(0, 1), context.transpose(0, 1))
        sweeps = (sweep.transpose(0, 1).flatten(0, 1) for sweep in (backward, forward))
        return features + self.fuse(join(*sweeps, masks.flatten(0, 1))).unflatten(0, clips)
