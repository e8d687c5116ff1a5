"""Omnidirectional Depth-Assisted Feature Propagation: section 3.3 and Figure 4 of the paper.

ODAFP walks through the clip and carries a feature map ê from frame to frame. With e_t the encoder's
features, F the flow to the frame before in feature pixels, V its validity and d_t the depth features:

    1. warp the last result by the flow       z = 𝒲(ê_{t-1}, F)
    2. predict a correction                   (o, u) = CNN(e_t, z, F, V, M, M̂, d_t)
    3. weight it by the distortion guidance   Δ = F + 3 G tanh(o),   m = sigmoid(G u)
    4. sample again, at the corrected places  a = DeformableConv(ê_{t-1}, Δ, m)
    5. merge with the current frame           ê_t = a + CNN(e_t, a, M, M̂)

It does so from the last frame to the first, and then back over that result.

In the paper's form, the network has to learn that the neighbour is needed only where a pixel is unfilled. The `gated`
form builds that in, and learns in minutes. Step 5 becomes ê_t = M̂ a + (1 - M̂) e_t + CNN(e_t, a, M, M̂), and what each
branch brought, ê - e, also goes past the fusion by a skip connection.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .. import sphere
from ..sphere import size_of
from .architecture import InpainterArchitecture
from .deformable import TAPS, DeformableConv, sample_pixels
from .layers import LEAK, ACDConv, SphereConv, concat, stack

MAX_OFFSET = 3.0  # feature pixels from where the flow points, before the guidance weights it
SKIP_GAIN = 2.0  # makes what the gated form brought stand out from the frame's own features


def _two_layers(inputs: int, outputs: int, on_sphere: bool, gain: float = 1.0) -> nn.Sequential:
    return nn.Sequential(
        SphereConv(inputs, outputs, on_sphere), nn.LeakyReLU(LEAK), SphereConv(outputs, outputs, on_sphere, gain=gain)
    )


class DistortionGuidance(nn.Module):
    """The Distortion Guidance Generator, which turns the distortion map w = cos(latitude) of Eq. 10 into G:

        h = ReLU(conv(w)),    G = ReLU(conv(h)) · sigmoid(conv(h))

    The map is the same all along a row, so one column of it is enough. G starts near 1.
    """

    def __init__(self, channels: int, hidden: int = 16) -> None:
        super().__init__()
        # Past a pole comes the same latitude again, so the padding repeats the last row.
        self.lift = nn.Conv1d(1, hidden, 3, padding=1, padding_mode="replicate")
        self.value = nn.Conv1d(hidden, channels, 3, padding=1, padding_mode="replicate")
        self.attention = nn.Conv1d(hidden, channels, 3, padding=1, padding_mode="replicate")
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.constant_(self.value.get_parameter("bias"), 2)  # the sigmoid starts at one half

    def forward(self, height: int) -> Tensor:
        """G (C, h, 1) for features of this height."""
        distortion = sphere.area_weights(height, self.lift.weight.device).T  # (1, h)
        hidden = self.lift(distortion).relu()
        return (self.value(hidden).relu() * self.attention(hidden).sigmoid())[..., None]


class Sampling(NamedTuple):
    """How the deformable convolution is to sample the neighbour. `DeformableConv.places` says where that is."""

    offsets: Tensor  # (N, groups, 9, 2, h, w): Δ in feature pixels, the flow included
    modulation: Tensor  # (N, groups, 9, h, w): m in 0 to 1
    guidance: Tensor  # (groups, 9, 3, h, 1): G, for each tap's x, y and modulation


class OffsetNetwork(nn.Module):
    """Steps 2 and 3: four convolutions, the second an ACDConv, whose output is weighted by the guidance."""

    def __init__(self, inputs: int, design: InpainterArchitecture) -> None:
        super().__init__()
        width, on_sphere = design.offset_width, design.sphere_padding
        outputs = design.offset_groups * TAPS * 3  # x, y and modulation for each tap of each group
        self.layers = nn.Sequential(
            SphereConv(inputs, width, on_sphere),
            nn.LeakyReLU(0.1),
            ACDConv(width, on_sphere) if design.acdconv else SphereConv(width, width, on_sphere),
            nn.LeakyReLU(0.1),
            SphereConv(width, width, on_sphere),
            nn.LeakyReLU(0.1),
            SphereConv(width, outputs, on_sphere, gain=0.02),  # so that the taps start by following the flow
        )
        self.guidance = DistortionGuidance(outputs) if design.guidance else None

    def forward(self, context: Tensor, flow: Tensor) -> Sampling:
        """From all that is known of a frame and its neighbour (N, C, h, w), and the flow in pixels (N, 2, h, w)."""
        raw = self.layers(context).float().contiguous().unflatten(1, (-1, TAPS, 3))  # (N, groups, 9, 3, h, w)
        groups, height = raw.shape[1], raw.shape[-2]
        if self.guidance:
            guidance = self.guidance(height).float().view(groups, TAPS, 3, height, 1)
        else:
            guidance = raw.new_ones(groups, TAPS, 3, height, 1)
        offsets = MAX_OFFSET * raw[:, :, :, :2].tanh() * guidance[:, :, :2] + flow[:, None, None]
        modulation = (raw[:, :, :, 2] * guidance[:, :, 2]).sigmoid()
        return Sampling(offsets, modulation, guidance)


class PropagationBranch(nn.Module):
    """Steps 1 to 5, in one direction of time."""

    def __init__(self, design: InpainterArchitecture) -> None:
        super().__init__()
        channels, self.on_sphere = design.features, design.sphere_padding
        depth_channels = design.depth_width if design.depth else 0
        self.offsets = OffsetNetwork(2 * channels + 5 + depth_channels, design)  # 5: F (x, y), V, M and M̂
        self.deformable = DeformableConv(channels, self.on_sphere, start_as_warp=design.start_as_warp)
        self.merge = _two_layers(2 * channels + 2, channels, self.on_sphere, gain=0.0 if design.start_as_warp else 0.3)
        self.gated = design.gated
        # Next to a pole a small step is many columns, so the offset network is shown the flow on a log-like scale.
        self.compress: Callable[[Tensor], Tensor] = torch.asinh

    def align(self, current: Tensor, neighbour: Tensor, flow_and_validity: Tensor, context: Tensor) -> Tensor:
        """Steps 1 to 4: the neighbour's features (N, C, h, w), moved onto the current frame's.

        `flow_and_validity` is (N, 3, h, w). `context` (N, ·, h, w) holds M, M̂ and the depth features.
        """
        flow, valid = flow_and_validity[:, :2], flow_and_validity[:, 2:]
        places = sphere.pixel_grid(size_of(flow), flow.device) + flow.movedim(1, -1)
        warped = sample_pixels(neighbour, places, self.on_sphere)
        sampling = self.offsets(concat(current, warped, self.compress(flow), valid, context), flow)
        return self.deformable(neighbour, sampling.offsets, sampling.modulation)

    def forward(self, features: Tensor, flows: Tensor, context: Tensor) -> Tensor:
        """Propagate features (T, N, C, h, w) from index 0 on. `flows` (T, N, 3, h, w) lead from t to t - 1."""
        propagated: list[Tensor] = []
        for t, current in enumerate(features):
            aligned = current if t == 0 else self.align(current, propagated[-1], flows[t], context[t])
            masks = context[t, :, :2]
            kept = current + masks[:, 1:] * (aligned - current) if self.gated else aligned
            propagated.append(kept + self.merge(concat(current, aligned, masks)))
        return stack(propagated)


class ODAFP(nn.Module):
    """One branch from the last frame to the first, one back over its result, and the two fused."""

    def __init__(self, design: InpainterArchitecture) -> None:
        super().__init__()
        on_sphere, self.gated = design.sphere_padding, design.gated
        self.depth_encoder = _two_layers(2, design.depth_width, on_sphere) if design.depth else None
        self.from_future = PropagationBranch(design)
        self.from_past = PropagationBranch(design)
        self.fuse = _two_layers(2 * design.features + 2, design.features, on_sphere, gain=0.1)

    def forward(self, features: Tensor, masks: Tensor, to_next: Tensor, to_previous: Tensor, depth: Tensor) -> Tensor:
        """Features (B, T, C, h, w) with what their neighbours add. `masks` (B, T, 2, h, w) is M and M̂; see `Inputs`."""
        batch_and_time = features.shape[:2]
        context = masks
        if self.depth_encoder:
            depth_features = self.depth_encoder(depth.flatten(0, 1)).unflatten(0, batch_and_time)
            context = torch.cat([masks, depth_features], 2)

        # The branches loop over time, so time goes first. One of them runs on the clip in reverse.
        encoded, to_next, to_previous, context = (x.transpose(0, 1) for x in (features, to_next, to_previous, context))
        backward = self.from_future(encoded.flip(0), to_next.flip(0), context.flip(0)).flip(0)
        forward = self.from_past(backward, to_previous, context)

        backward, forward = (x.transpose(0, 1).flatten(0, 1) for x in (backward, forward))  # (B·T, C, h, w)
        skipped: Tensor | float = 0.0
        if self.gated:
            backward, forward = backward - features.flatten(0, 1), forward - features.flatten(0, 1)
            skipped = SKIP_GAIN * (backward + forward)
        fused = self.fuse(concat(backward, forward, masks.flatten(0, 1))) + skipped
        return features + fused.unflatten(0, batch_and_time)
