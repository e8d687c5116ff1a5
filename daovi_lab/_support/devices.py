"""Torch devices, by the names that users type."""

import torch

from .errors import InputError


def usable_device(name: str) -> torch.device:
    """The device, once it has been seen to compute."""
    try:
        return torch.ones(1, device=name).add(1).cpu().to(name).device
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"torch has no device {name!r} on this machine") from None


def best_device(name: str) -> str:
    """The name, or for `auto` CUDA, else MPS, else the CPU."""
    if name != "auto":
        return name
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
