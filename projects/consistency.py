"""Project 1: GFCIP with a test of your own. Change `trusted`."""

import torch

from daovi_lab import inpainting, media, motion, sphere


def trusted(there, back):
    """Which vectors (H, W) of a flow (3, H, W) to keep. This first idea allows more error where the flow is fast."""
    speed = there.norm(dim=0).rad2deg()
    return motion.geodesic_error(there, back) < 0.4 + 0.1 * speed


def fill(frames, holes):
    """From uint8 frames (T, H, W, 3) with black holes (T, H, W), to the filled frames."""
    clip, left = media.to_tensor(frames), torch.tensor(holes)
    flows, count = motion.estimate_motion(clip, left), len(clip)
    for t, other in [(t, t + 1) for t in reversed(range(count - 1))] + [(t, t - 1) for t in range(1, count)]:
        there, back = (sphere.resize(flow, sphere.size_of(clip)) for flow in flows.between(t, other))
        wanted = left[t] & trusted(there, back)
        # An ε of 180° turns the package's own test off.
        clip[t], met = inpainting.gfcip_step(clip[t], wanted, clip[other], left[other], there, back, epsilon=180)
        left[t] &= ~met.reliable
    return media.to_frames(sphere.fill_smoothly(clip, ~left[:, None]))
