"""Does a calibration fit the frames?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import torch
from torch import Tensor

from .. import media, sphere
from ..media import Frame
from . import poses
from .poses import Matches
from .rig import Rig
from .stitching import stitch

AGREE = 0.3  # degrees within which two rays count as meeting: half a pixel of a depth map
FEWEST = 25  # matches of a camera, to judge it by
TURNED, SHIFTED = 0.5, 0.05  # degrees, and radii of the rig, beyond which a camera has moved
_GOOD, _BAD = (40, 150, 245), (245, 90, 25)


@dataclass(frozen=True, repr=False)
class Check:
    """A rig as calibrated, and as its frames show it."""

    rig: Rig
    refined: Rig
    matches: Matches
    images: Sequence[Tensor]  # of the first frame

    @cached_property
    def misses(self) -> Tensor:
        """In degrees (2, N): with the rig as calibrated, and as refined."""
        return torch.stack([poses.misses(rig, self.matches) for rig in (self.rig, self.refined)]).rad2deg()

    @cached_property
    def rows(self) -> dict[str, dict[str, float]]:
        """For each camera: its matches, the share that agree before and after, and how far refining moves it."""
        rows = {}
        for index, (old, new) in enumerate(zip(self.rig.cameras, self.refined.cameras, strict=True)):
            agree = self.misses[:, (self.matches.cameras == index).any(1)] < AGREE
            chord = float((new.rotation - old.rotation).norm()) / math.sqrt(8)
            rows[old.name] = {
                "matches": agree.shape[1],
                "agree": float(agree[0].float().mean().nan_to_num()),
                "agree refined": float(agree[1].float().mean().nan_to_num()),
                "turned": math.degrees(2 * math.asin(min(chord, 1))),
                "shifted": float(sphere.length(new.position - old.position)),
            }
        return rows

    @property
    def hopeless(self) -> str | None:
        """Why refining cannot be trusted, if it cannot."""
        for name, row in self.rows.items():
            if row["matches"] < FEWEST:
                return f"{name} shares too few corners with the others to tell: film a scene with more detail"
        for name, row in sorted(self.rows.items(), key=lambda each: each[1]["agree"]):
            far = row["turned"] > math.degrees(poses.WORST_KNOCK) or row["shifted"] > self.rig.radius / 3
            if far or row["agree refined"] < 0.3:
                return f"no small change of pose fits {name}. Is this its calibration, and are the folders in order?"
        return None

    @property
    def moved(self) -> list[str]:
        """The cameras that are not where the calibration has them."""
        gains = {name: row for name, row in self.rows.items() if row["agree refined"] > row["agree"] + 0.1}
        return [n for n, row in gains.items() if row["turned"] > TURNED or row["shifted"] > SHIFTED * self.rig.radius]

    @property
    def fits(self) -> bool:
        return not (self.hopeless or self.moved)

    def __repr__(self) -> str:
        lines = [f"The rig's radius is {self.rig.radius:.3g} m, and depth starts at {self.rig.min_depth:.3g} m."]
        lines.append(
            f"{'camera':8} {'view':>5} {'matches':>8} {'agree':>6} {'refined':>8} {'turned':>7} {'shifted':>9}"
        )
        for camera, row in zip(self.rig.cameras, self.rows.values(), strict=True):
            lines.append(
                f"{camera.name:8} {2 * math.degrees(camera.reach):4.0f}° {row['matches']:8} {row['agree']:6.0%}"
                f" {row['agree refined']:8.0%} {row['turned']:6.2f}° {1000 * row['shifted']:6.1f} mm"
            )
        moved = f"The calibration is off for {', '.join(self.moved)}: `daovi-lab depth --refine` corrects that."
        verdict = (
            f"Not confirmed: {self.hopeless}" if self.hopeless else moved if self.moved else "The calibration fits."
        )
        return "\n".join([*lines, verdict])

    def picture(self, *, refined: bool = False, width: int = 1280) -> Frame:
        """The scene with a dot on each match: blue where the two cameras agree, and orange where they do not."""
        rig = self.refined if refined else self.rig
        picture = media.to_frames(0.7 * stitch(rig, self.images, torch.zeros(16, 32), width))
        places = sphere.lonlat_to_pixel(poses.triangulate(rig, self.matches)[:, :2], (width // 2, width))
        for place, miss in zip(places.nan_to_num().round().int().tolist(), self.misses[int(refined)], strict=True):
            cv2.circle(picture, place, max(width // 400, 1), _GOOD if miss < AGREE else _BAD, cv2.FILLED, cv2.LINE_AA)
        return picture


def check(rig: Rig, *frames: Sequence[Tensor]) -> Check:
    """Match the cameras with each other in `frames`, each a picture (3, H, W) a camera, and refine the poses."""
    matches = poses.find_matches(rig, frames)
    return Check(rig, poses.refine(rig, matches), matches, frames[0])
