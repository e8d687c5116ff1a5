"""Keep the shadow that lies round a hole from being fetched into it as background.

The shadow stays in the picture, as it is outside the mask. But flow and propagation treat it as hidden.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import cv2
import numpy as np

from .. import masks, media
from ..masks.shadows import find_shadows, ground_views, shadow_in
from ..media import Hole, Picture
from .frames import BufferedFrame

WIDTH = 256  # at which shadows are looked for
PROBE = range(-12, 13, 3)  # the frames round one that tell whether it has a shadow
PROBE_AT = (0.5, 0.25, 0.75)  # shares of the way through the frames
NOTABLE = 0.08  # of the hole's area


def mark_shadows(window: Sequence[BufferedFrame]) -> None:
    """Set the `shadow` of the frames that have a hole. Most holes have none, which one cheap probe shows."""
    for has_pixels, group in groupby(window, lambda frame: frame.blanked is not None):
        frames = list(group)
        done = sum(frame.flow_to_next is not None for frame in frames)  # by the window before
        if not has_pixels or len(frames) - done <= PROBE.step:
            continue
        if all(_has_shadow(frames, done + int(share * (len(frames) - done))) for share in PROBE_AT):
            for frame, shadow in zip(frames[done:], find_shadows(_pictures(frames), done, WIDTH), strict=True):
                frame.shadow = masks.fit(cv2.dilate(shadow.view(np.uint8), np.ones((3, 3), np.uint8)) > 0, frame.size)


def _has_shadow(frames: Sequence[BufferedFrame], t: int) -> bool:
    hole = frames[t].mask.small
    if not hole[len(hole) // 2 :].any():
        return False
    times = [t + step for step in PROBE if 0 <= t + step < len(frames)]
    views = list(ground_views(_pictures([frames[time] for time in times]), WIDTH))
    own = views.pop(times.index(t))
    return masks.coverage(shadow_in(own, views)) > NOTABLE * masks.coverage(own.hole)


def _pictures(frames: Sequence[BufferedFrame]) -> Iterator[tuple[Picture, Hole]]:
    return ((media.Pixels(frame.blanked), frame.mask.small) for frame in frames if frame.blanked is not None)
