"""Depth all round a rig, by any method, and the five measures of its error in the slides' tables."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from .. import sphere
from .._support.errors import InputError
from ..nets import RigMethod
from ..nets.stereo.matching import INDICES
from ..sphere import Window
from ..sphere.sweep import WIDTH_STEP
from .indexed import IndexedSweep
from .rig import Rig, Views

WIDTH, WIDEST = 640, 1280
BAND, CAP = 54.0, 45.0  # degrees from its middle that the chart of the horizon reaches, and that of a pole
FARTHEST_START = 5.0  # radii of the rig. A sweep that ended farther out would have too little parallax in a step.


def check_width(width: int, name: str = "the width of the depth map") -> None:
    if width % WIDTH_STEP or not 2 * WIDTH_STEP <= width <= WIDEST:
        raise InputError(f"{name} should be a multiple of {WIDTH_STEP} from {2 * WIDTH_STEP} to {WIDEST}, not {width}")


def within_range(rig: Rig) -> Rig:
    """The rig with the nearest sphere that a method should sweep to."""
    return replace(rig, min_depth=min(rig.min_depth, FARTHEST_START * rig.radius))


class Chart:
    """A window of the sphere, with all that a method needs for it and that stays from frame to frame."""

    def __init__(self, rig: Rig, window: Window, method: RigMethod, device: torch.device | str = "cpu") -> None:
        self.order = list(rig.ring or ()) if method.needs_ring else list(range(len(rig.cameras)))
        if not self.order:
            raise InputError("the networks need four cameras in two opposite pairs: use the method sweep for this rig")
        self.rig, self.method = within_range(replace(rig, cameras=tuple(rig.cameras[i] for i in self.order))), method
        self._views, self._limit = Views(self.rig, window), 1 / rig.min_depth
        self.inverse_depths = torch.linspace(0, 1 / self.rig.min_depth, method.spheres)
        sweep = self._views.sweep(self.inverse_depths, method.stride)
        self.sweep = sphere.Sweep(*(part[None].to(device) for part in sweep))
        # Depth needs two cameras. Where two see only a few of the spheres, the answer is forced and not found.
        self.known = ((sweep.seen.sum(0)[0] >= 2).float().mean(0) > 0.1).repeat_interleave(method.stride, 0)
        self.known = self.known.repeat_interleave(method.stride, 1)

    def views(self, images: Sequence[Tensor]) -> Tensor:
        """(1, K, 4, H, W), as the method takes them with `sweep`."""
        return self._views([images[index] for index in self.order])[None].to(self.sweep.grid.device)

    @torch.no_grad()
    def __call__(self, images: Sequence[Tensor], previous: Tensor | None = None) -> Tensor:
        """Inverse depth (h, w) in 1/m. In a video, `previous` is that of the frame before."""
        views = self.views(images)
        if previous is None or not self.method.further_iterations:
            nearness = self.method(views, self.sweep)
        else:
            nearness = self.method.follow(views, self._indexed, previous[None].to(views.device) * self.rig.min_depth)
        return (nearness[0].cpu() / self.rig.min_depth).clamp(0, self._limit)

    @cached_property
    def _indexed(self) -> IndexedSweep:
        """It takes longer to make than it saves on one frame, so only a video gets it."""
        return IndexedSweep.for_views(self.sweep, self._views.window.widened.size)


class DepthFinder:
    """Inverse depth on the whole sphere, or within `band` degrees of the horizon. Make one for all of a rig's frames.

    A panorama stretches the poles beyond matching. So each is found with the rig turned to bring it to the horizon.
    """

    def __init__(
        self, rig: Rig, method: RigMethod, width: int = WIDTH, band: float = 90, device: torch.device | str = "cpu"
    ) -> None:
        check_width(width)
        self.size, method = (width // 2, width), method.to(device).eval()
        self.window = Window.around(width, 360 / width * 2 * math.ceil(min(band, BAND) / 720 * width - 1e-6))
        self.horizon, self.caps = Chart(rig, self.window, method, device), []
        latitudes = sphere.row_latitudes(self.size[0]).rad2deg()[:, None]
        self._outside = (latitudes.abs() > band).expand(self.size)
        self._cap_window = Window.around(width, CAP, CAP)
        for pitch in (90, -90) if band > BAND else ():
            turn = sphere.rotation_matrix(0, pitch)
            share = ((latitudes * pitch / 90 - (90 - CAP)) / (BAND - 90 + CAP) * 2 - 0.5).clamp(0, 1)
            self.caps.append((Chart(rig.turned(turn), self._cap_window, method, device), turn, share))

    def _placed(self, chart: Chart, window: Window, images: Sequence[Tensor], previous: Tensor | None) -> Tensor:
        """(2, H, W): a chart's answer where it has one, and 1 there."""
        whole = torch.zeros(2, *self.size)
        whole[:, *window.slices] = torch.stack([chart(images, previous) * chart.known, chart.known])
        return whole

    def __call__(self, images: Sequence[Tensor], previous: Tensor | None = None) -> Tensor:
        """From a picture (3, H, W) of each camera: (h, 2h) in 1/m, NaN where unknown.

        In a video, give the answer for the `previous` frame too. The shipped RomniStereo then needs fewer updates.
        """
        before = None if previous is None else previous[self.window.slices]
        found = self._placed(self.horizon, self.window, images, before)
        for chart, turn, share in self.caps:
            if previous is not None:
                before = sphere.look(previous[None], self._cap_window.directions(), turn, "nearest")[0]
            cap = self._placed(chart, self._cap_window, images, before)
            found = torch.lerp(found, sphere.rotate(cap, turn.T), share)
        return (found[0] / found[1]).where((found[1] > 0.5) & ~self._outside, torch.nan)


def index_error(found: Tensor, truth: Tensor, min_depth: float) -> Tensor:
    """The error (h, w) of inverse depth, in per cent of the sweep's 192 spheres. NaN where the truth is too near."""
    error = (found - truth).abs() * min_depth * (INDICES - 1) * 100 / INDICES
    return error.nan_to_num(100).where(truth * min_depth * (INDICES - 1) <= INDICES, float("nan"))


def scores(found: Tensor, truth: Tensor, min_depth: float) -> dict[str, float]:
    """Of one frame: the per cent of pixels whose `index_error` is over 1, 3 and 5, its mean, and its RMS.

    A pixel that was left unknown counts as wholly wrong.
    """
    error = index_error(found, truth, min_depth)
    error = error[error.isfinite()]
    shares = {f"over_{limit}": 100 * float((error > limit).float().mean()) for limit in (1, 3, 5)}
    return shares | {"mae": float(error.mean()), "rms": float(error.square().mean().sqrt())}
