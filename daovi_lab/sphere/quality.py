"""Peak signal-to-noise ratios, on the flat picture and on the sphere."""

import torch
from torch import Tensor

from .coordinates import area_weights


def psnr(image: Tensor, truth: Tensor, peak: float = 1.0, where: Tensor | None = None) -> Tensor:
    """The PSNR in dB (...) of each picture (..., C, H, W), over the pixels `where` (..., H, W) or over all."""
    dtype = torch.promote_types(image.dtype, torch.float32)
    squared = (image.to(dtype) - truth.to(dtype)).square().mean(-3)
    squared, weight = torch.broadcast_tensors(squared, squared.new_ones(()) if where is None else where.to(dtype))
    return 10 * torch.log10(peak**2 * weight.sum((-2, -1)) / (squared * weight).sum((-2, -1)))


def ws_psnr(image: Tensor, truth: Tensor, peak: float = 1.0, where: Tensor | None = None) -> Tensor:
    """`psnr` with every pixel weighted by its area on the sphere (Sun, Lu and Yu, 2017)."""
    area = area_weights(image.shape[-2], image.device)
    return psnr(image, truth, peak, area if where is None else area * where)
