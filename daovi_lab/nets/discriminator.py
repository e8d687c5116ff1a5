"""The temporal patch discriminator (Chang et al., 2019)."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from .layers import LEAK


class Discriminator(nn.Module):
    """Six 3-D convolutions that score patches of space and time: high for real, low for filled.

    Spectral normalisation limits how fast a score can change with the picture, which steadies adversarial training.
    """

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        *hidden, last = (
            nn.Conv3d(inputs, outputs, (3, 5, 5), (1, 2, 2), (1, 2, 2))
            for inputs, outputs in pairwise((3, width, 2 * width, *[4 * width] * 4))
        )
        self.layers = nn.Sequential(*(nn.Sequential(spectral_norm(conv), nn.LeakyReLU(LEAK)) for conv in hidden), last)

    def forward(self, clips: Tensor) -> Tensor:
        """The scores (B, C, T, H / 64, W / 64) of clips (B, T, 3, H, W) in 0 to 1."""
        return self.layers(2 * clips.transpose(1, 2) - 1).float()
