"""What the lessons need beside the package: their parameters, clips, plots and checks.

Names load when first used, so that `daovi-lab lab` need not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .._support.parameters import start
    from . import alignment, plots
    from .clips import KnownFilm, MaskedClip, by_latitude, known_film, masked_clip
    from .exercises import check
    from .inside import arguments_of, recording, taps_at
    from .monitor import Monitor
    from .reuse import code_from
    from .verdicts import claim, same

__all__ = [
    "KnownFilm",
    "MaskedClip",
    "Monitor",
    "alignment",
    "arguments_of",
    "by_latitude",
    "check",
    "claim",
    "code_from",
    "known_film",
    "masked_clip",
    "plots",
    "recording",
    "same",
    "start",
    "taps_at",
]

_MODULES = {
    ".._support.parameters": ("start",),
    ".clips": ("KnownFilm", "MaskedClip", "by_latitude", "known_film", "masked_clip"),
    ".exercises": ("check",),
    ".inside": ("arguments_of", "recording", "taps_at"),
    ".monitor": ("Monitor",),
    ".reuse": ("code_from",),
    ".verdicts": ("claim", "same"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(module, __name__), name)
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
