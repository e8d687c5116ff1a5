"""The blend network paints nothing. For each hidden pixel it chooses how to mix colours that other frames showed."""

import math
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from ... import sphere
from ...sphere import Size, size_of
from ..architecture import InpainterArchitecture
from ..completion import mixing_weights
from ..daovi import Inpainter
from ..encoder_decoder import Encoder
from ..layers import LEAK, SphereConv, activate, pad, upsample
from ..odafp import ODAFP
from ..transformer import VideoTransformer

# The candidate colours, in the order of `Blended.shares`.
OFFERS = ("past", "future", "uncorrected", "still past", "still future", "neighbours", "smooth")
CUES = 30  # confidence features of each hidden pixel, which the removal tool makes with the candidates
CUE_SCALE, CUE_SHIFT = 3.0, 1.2  # bring the cues to about zero mean and unit spread, which is learned from sooner
KEEP_LOGIT = 2.0  # the logit of changing nothing
OUTPUTS = len(OFFERS) + 2  # the last two blur the fine and the broad detail
AGREEING = 2 / 255  # the distance of two colours that are as good as equal
PIXELS_AT_ONCE = 2048
# The settings of the encoder, ODAFP and the transformer.
_CONTEXT = set(InpainterArchitecture.model_fields) - {
    *("network", "modified_by", "decoder_width", "local_frames", "epsilon", "gfcip", "geodesic", "flow_completion")
}


class BlendArchitecture(InpainterArchitecture):
    """The blend network's sizes and switches. With `gfcip` off nothing is propagated before it."""

    network: Literal["blend"] = "blend"
    reference_frames: int = Field(default=0, ge=0, le=0)  # `propagate` has searched the other frames already
    pointwise: bool = False  # only a perceptron on each hidden pixel, with `decoder_width` units in a layer

    def unused(self) -> set[str]:
        return _CONTEXT if self.pointwise else set()

    @model_validator(mode="before")
    @classmethod
    def _pointwise_has_no_context(cls, fields: Any) -> Any:
        is_pointwise = isinstance(fields, dict) and fields.get("pointwise")
        return fields | {"odafp": False, "transformer": False} if is_pointwise else fields


class BlendInputs(NamedTuple):
    """The fields of `nets.Inputs`, with `propagate`'s result as the frames, and two more."""

    frames: Tensor
    holes: Tensor
    unfilled: Tensor
    to_next: Tensor
    to_previous: Tensor
    depth: Tensor
    candidates: Tensor  # (P, 3 K): for the P pixels of the holes, the K `OFFERS` minus `frames`
    cues: Tensor  # (P, CUES)


class Blended(NamedTuple):
    """The blend network's output."""

    frames: Tensor  # (B, T, 3, H, W)
    shares: Tensor  # (B, T, K, H, W): the blend weight of each of the `OFFERS`
    sharpness: Tensor  # (B, T, H, W): how much of the finest detail it kept


def in_holes(rows: Tensor, holes: Tensor) -> Tensor:
    """Values (N, C) for the N pixels of `holes` (...), laid out as (..., C) with zeros elsewhere."""
    field = rows.new_zeros(holes.numel(), rows.shape[1]).index_copy_(0, holes.flatten().nonzero()[:, 0], rows)
    return field.view(*holes.shape, rows.shape[1])


def upsample_at(features: Tensor, size: Size, pixels: Tensor, on_sphere: bool) -> Tensor:
    """`upsample` of (N, C, h, w) to `size`, for only some `pixels` (P,) of the flattened result: (P, C)."""
    padded = pad(features, 1, 1, on_sphere)
    height, width = size_of(padded)
    picture, y, x = pixels // (size[0] * size[1]), pixels // size[1] % size[0], pixels % size[1]
    # The nearest coarse pixel has 3/4 of the weight each way, and the next nearest has the rest.
    nearest = (picture * height + y // 2 + 1) * width + x // 2 + 1
    across, down = x % 2 * 2 - 1, (y % 2 * 2 - 1) * width
    table = padded.permute(0, 2, 3, 1).flatten(0, 2)
    a, b, c, d = (table.index_select(0, nearest + step) for step in (0, across, down, across + down))
    return torch.lerp(torch.lerp(a, b, 0.25), torch.lerp(c, d, 0.25), 0.25)


class SkipEncoder(Encoder):
    """The paper's encoder, which also hands its second layer's output to the decoder."""

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """The features (N, C, H / 4, W / 4) and the early features (N, C′, H / 2, W / 2)."""
        activations = self.activations(pictures)
        return activations[-1], activations[1]


class BlendDecoder(nn.Module):
    """Decides for each hidden pixel how to mix the candidates, and how much detail to trust.

    Its last layer starts at zero, and then the frames come out as they went in.
    """

    def __init__(self, design: BlendArchitecture) -> None:
        super().__init__()
        width, self.on_sphere = design.decoder_width, design.sphere_padding
        self.at_quarter = SphereConv(design.features, design.encoder_widths[1], self.on_sphere)
        self.at_half = SphereConv(design.encoder_widths[1], width, self.on_sphere)
        self.at_pixel = nn.Sequential(
            nn.Linear(width + CUES, 2 * width), nn.LeakyReLU(LEAK), nn.Linear(2 * width, OUTPUTS)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.at_pixel[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, early: Tensor, cues: Tensor, holes: Tensor) -> Tensor:
        """The logits (P, OUTPUTS), from the features (B·T, C, h, w), the `early` ones at half size, and the `cues`."""
        hidden = holes.flatten().nonzero()[:, 0]
        features = upsample(activate(self.at_quarter(features)), size_of(early), self.on_sphere)
        features = upsample_at(activate(self.at_half(features + early)), size_of(holes), hidden, self.on_sphere)
        return self.at_pixel(torch.cat([features, cues], 1))


class Perceptron(nn.Module):
    """Makes the same decision from one pixel's cues alone, and from how well each two of its candidates agree."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(CUES + math.comb(len(OFFERS), 2), width),
            nn.LeakyReLU(LEAK, inplace=True),
            nn.Linear(width, width),
            nn.LeakyReLU(LEAK, inplace=True),
            nn.Linear(width, OUTPUTS),
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, cues: Tensor, candidates: Tensor) -> Tensor:
        """The logits (P, OUTPUTS), from the cues (P, CUES) and the candidates (P, 3 K)."""
        colours = candidates.T.contiguous().unflatten(0, (-1, 3)) / (AGREEING * math.sqrt(3))  # (K, 3, P)
        squared = torch.cat([(colours[k + 1 :] - colours[k]).square().sum(1) for k in range(len(colours) - 1)])
        features = torch.cat([cues.T, squared.add(1).log() / 2 - 1]).T
        # On a CPU the layers are twice as fast on as many pixels as fit its cache.
        return torch.cat([self.layers(part) for part in features.split(PIXELS_AT_ONCE if cues.is_cpu else 2**30)])


def blend(logits: Tensor, inputs: BlendInputs) -> Blended:
    """Mix the candidates, and blur the result, as the hidden pixels' `logits` (P, OUTPUTS) say."""
    frames, holes = inputs.frames.flatten(0, 1), inputs.holes
    hidden, (height, width) = holes.flatten().nonzero()[:, 0], size_of(holes)

    def as_maps(values: Tensor) -> Tensor:
        """(P, C) to (B·T, C, H, W)."""
        field = values.new_zeros(values.shape[1], holes.numel()).scatter_(1, hidden.expand_as(values.T), values.T)
        return field.view(-1, len(frames), height, width).transpose(0, 1)

    shares = mixing_weights(logits[:, :-2], 1, KEEP_LOGIT)
    mixed = frames + as_maps((shares.T[:, None] * inputs.candidates.T.unflatten(0, (-1, 3))).sum(0).T)

    # An edge whose place is in doubt is better drawn softly than sharply and wrong.
    fine, broad = as_maps(mixing_weights(logits[:, -2:, None], 2, KEEP_LOGIT)[..., 0]).split(1, 1)
    soft, half = sphere.soften(mixed), (math.ceil(height / 2), math.ceil(width / 2))
    softer = sphere.resize(sphere.soften(sphere.resize(soft, half)), (height, width))
    result = mixed - fine * (mixed - soft) - broad * (soft - softer)
    outputs = (result, as_maps(shares.detach()), 1 - fine[:, 0])
    return Blended(*(output.unflatten(0, holes.shape[:2]) for output in outputs))


class BlendNet(Inpainter):
    """A `Perceptron`, or else the paper's encoder, ODAFP and transformer with the `BlendDecoder`."""

    design: BlendArchitecture
    staged_by = "daovi_lab.removal.network:BlendStaged"

    def __init__(self, design: BlendArchitecture) -> None:
        super().__init__(design)
        if design.pointwise:
            self.perceptron = Perceptron(design.decoder_width)
            return
        self.encoder = SkipEncoder(5 + CUES, design)
        self.odafp = ODAFP(design) if design.odafp else None
        self.transformer = VideoTransformer(design) if design.transformer else None
        self.decoder = BlendDecoder(design)

    def forward(self, inputs: BlendInputs, local: int | None = None) -> Blended:
        """Fill the clips. All their frames are consecutive, so `local` is not needed."""
        cues = CUE_SCALE * inputs.cues - CUE_SHIFT
        logits = self.perceptron(cues, inputs.candidates) if self.design.pointwise else self._in_context(cues, inputs)
        return blend(logits, inputs)

    def _in_context(self, cues: Tensor, inputs: BlendInputs) -> Tensor:
        masks = torch.stack([inputs.holes.float(), inputs.unfilled], 2)
        pictures = in_holes(F.pad(cues, (5, 0)), inputs.holes)  # (B, T, H, W, 5 + CUES)
        pictures[..., :5] = torch.cat([2 * inputs.frames - 1, masks], 2).movedim(2, -1)

        features, early = self.encoder(pictures.flatten(0, 1).permute(0, 3, 1, 2))
        features, masks = features.unflatten(0, inputs.holes.shape[:2]), sphere.resize(masks, size_of(features))
        if self.odafp:
            features = self.odafp(features, masks, inputs.to_next, inputs.to_previous, inputs.depth)
        if self.transformer:
            features = self.transformer(features, masks[:, :, 0].amax(1))
        return self.decoder(features.flatten(0, 1), early, cues, inputs.holes)
