"""The 9-layer encoder, and the two 4-layer decoders."""

import torch
from torch import Tensor, nn

from .. import sphere
from ..sphere import Size, size_of
from .architecture import Architecture
from .inputs import CUES, OFFERS, Inputs, Painted
from .layers import LEAK, SphereConv, activate, enlarge, enlarge_at, shares_from

STRIDES = (2, 1, 2, 1, 1, 1, 1, 1, 1)
GROUPS = (1, 1, 1, 1, 1, 2, 4, 8, 1)
FIRST_REREADER = 5  # from this layer on, each also reads the fourth layer's output


class Encoder(nn.Module):
    """From pictures to features at a quarter of their size."""

    def __init__(self, inputs: int, design: Architecture) -> None:
        super().__init__()
        widths = design.encoder_widths
        reads = [inputs, *(width + widths[3] * (i + 1 >= FIRST_REREADER) for i, width in enumerate(widths[:-1]))]
        self.layers = nn.ModuleList(
            SphereConv(read, width, design.sphere_padding, stride=stride, groups=groups)
            for read, width, stride, groups in zip(reads, widths, STRIDES, GROUPS, strict=True)
        )

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """The features (N, C, H / 4, W / 4) of pictures (N, inputs, H, W), and the second layer's at half size."""
        outputs = [pictures]
        for index, (layer, groups) in enumerate(zip(self.layers, GROUPS, strict=True)):
            features = outputs[-1]
            if index >= FIRST_REREADER:  # every group gets its share of both
                parts = [part.permute(0, 2, 3, 1).unflatten(-1, (groups, -1)) for part in (outputs[4], features)]
                features = torch.cat(parts, -1).flatten(-2).permute(0, 3, 1, 2)
            outputs.append(activate(layer(features)))
        return outputs[-1], outputs[2]


class RgbDecoder(nn.Module):
    """The paper's decoder, which paints colours."""

    def __init__(self, inputs: int, design: Architecture) -> None:
        super().__init__()
        width, self.on_sphere = design.decoder_width, design.sphere_padding
        self.at_half = nn.Sequential(
            SphereConv(inputs, 2 * width, self.on_sphere),
            nn.LeakyReLU(LEAK),
            SphereConv(2 * width, width, self.on_sphere),
            nn.LeakyReLU(LEAK),
        )
        self.at_full = nn.Sequential(
            SphereConv(width, width, self.on_sphere), nn.LeakyReLU(LEAK), SphereConv(width, 3, self.on_sphere, gain=0.1)
        )

    def forward(self, features: Tensor, size: Size) -> Tensor:
        """Pictures (N, 3, H, W) in 0 to 1, from their features (N, C, h, w)."""
        features = self.at_half(enlarge(features, (-(-size[0] // 2), -(-size[1] // 2)), self.on_sphere))
        return (self.at_full(enlarge(features, size, self.on_sphere)).float().tanh() + 1) / 2


class BlendDecoder(nn.Module):
    """Decides for each hidden pixel how to mix the offers, and how much detail to trust. It paints nothing itself.

    Its last layer starts at zero, and then the frames come out as they went in.
    """

    def __init__(self, design: Architecture) -> None:
        super().__init__()
        width, self.on_sphere = design.decoder_width, design.sphere_padding
        self.at_quarter = SphereConv(design.features, design.encoder_widths[1], self.on_sphere)
        self.at_half = SphereConv(design.encoder_widths[1], width, self.on_sphere)
        choose = nn.Linear(2 * width, len(OFFERS) + 2)
        for parameter in choose.parameters():
            nn.init.zeros_(parameter)
        self.at_pixel = nn.Sequential(nn.Linear(width + CUES, 2 * width), nn.LeakyReLU(LEAK), choose)

    def forward(self, features: Tensor, early: Tensor, cues: Tensor, inputs: Inputs) -> Painted:
        """From the features (B T, C, h, w), the encoder's `early` ones at half size, and the holes' `cues` (N, Q)."""
        frames, holes = inputs.frames.flatten(0, 1), inputs.holes
        features = enlarge(activate(self.at_quarter(features)), size_of(early), self.on_sphere)
        hidden = holes.flatten().nonzero()[:, 0]
        features = enlarge_at(activate(self.at_half(features + early)), size_of(frames), hidden, self.on_sphere)

        def lay(values: Tensor) -> Tensor:
            field = values.new_zeros(values.shape[1], holes.numel()).index_copy_(1, hidden, values.T)
            return field.view(-1, len(frames), *size_of(frames)).transpose(0, 1)

        logits = self.at_pixel(torch.cat([features, cues], 1))
        shares = shares_from(logits[:, :-2], 1, keep=2.0)
        mixed = frames + lay(
            (shares[..., None] * inputs.offers.flatten(0, 3).index_select(0, hidden).unflatten(1, (-1, 3))).sum(1)
        )
        # An edge whose place is in doubt is better drawn softly than sharply and wrong.
        fine, broad = lay(shares_from(logits[:, -2:, None], 2, keep=2.0)[..., 0]).split(1, 1)
        soft = sphere.soften(mixed)
        softer = sphere.resize(sphere.soften(sphere.resize(soft, size_of(early))), size_of(frames))
        result = mixed - fine * (mixed - soft) - broad * (soft - softer)
        return Painted(*(part.unflatten(0, holes.shape[:2]) for part in (result, lay(shares.detach()), 1 - fine[:, 0])))
