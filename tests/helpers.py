"""Small clips and files whose right answers are known."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image

from daovi_lab import media, motion, scenes, sphere

ROOT = Path(__file__).parents[1]
FOOTAGE = ROOT.parent / "shared" / "footage"
needs_footage = pytest.mark.skipif(not FOOTAGE.is_dir(), reason="the real test clips are not distributed")


def direction_picture(size):
    """A panorama (3, H, W) whose colour is its own direction: smooth everywhere, so any lookup has a closed form."""
    return sphere.pixel_directions(size).movedim(-1, 0)


def panorama(width=128, name="forest"):
    return sphere.resize(scenes.load_panorama(name), (width // 2, width))


def rotation_flow(size, **degrees):
    return motion.then_turn(torch.zeros(3, *size), sphere.rotation_matrix(**degrees))


def flow_error(flow, truth):
    """Degrees (..., H, W)."""
    return sphere.geodesic_distance(motion.destinations(flow), motion.destinations(truth)).rad2deg()


def pan(count=8, width=128, step=3, name="forest"):
    """Frames (T, H, W, 3) of a camera that turns by whole columns."""
    frame = media.to_frames(panorama(width, name))
    return np.stack([np.roll(frame, -step * t, 1) for t in range(count)])


def hole_psnr(frames, truth, holes):
    """Pooled over the clip and weighted by area."""
    squared = ((frames.astype(float) - truth) ** 2).mean(-1)
    weight = holes * sphere.area_weights(holes.shape[-2]).numpy() * np.ones_like(squared)
    return 10 * np.log10(255**2 * weight.sum() / max((squared * weight).sum(), 1e-9))


def save_frames(frames, folder, name="{:04}.png"):
    folder.mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / name.format(index))
    return folder


def read_all(path):
    return np.stack(list(media.open_footage(path).read()))


def save_video(frames, path, *, times=None, sound=None, pixels="yuv420p", tags=None, rate=25, options=None):
    """Written with PyAV alone, so that the package's reader is not tested against its own writer."""
    with av.open(str(path), "w", options=options or {}) as container:
        codec = "libvpx-vp9" if path.suffix == ".webm" else "libx264"
        video = container.add_stream(codec, rate=rate, options={"crf": "10"})
        video.codec_context.height, video.codec_context.width = frames[0].shape[:2]
        video.codec_context.pix_fmt = pixels
        for name, value in (tags or {}).items():
            setattr(video.codec_context, name, value)
        if times:
            video.codec_context.time_base = Fraction(1, 1000)
        audio = container.add_stream(sound, rate=48000, layout="stereo") if sound else None
        for index, frame in enumerate(frames):
            picture = av.VideoFrame.from_ndarray(frame, "rgb24")
            for name, value in (tags or {}).items():
                setattr(picture, name, value)
            picture = picture.reformat(format=pixels, dst_color_range=(tags or {}).get("color_range"))
            picture.pts = times[index] if times else index
            container.mux(video.encode(picture))
        container.mux(video.encode())
        if audio:
            tone = np.tile(np.sin(np.arange(int(48000 * len(frames) / rate)) / 20, dtype="f4") / 4, (2, 1))
            samples = av.AudioFrame.from_ndarray(tone, "fltp", "stereo")
            samples.sample_rate, samples.pts = 48000, 0
            container.mux([*audio.encode(samples), *audio.encode()])
    return path


def shaken(module, amount=0.1):
    """With noise on every weight, so that layers that start silent have a say."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(amount * torch.randn_like(parameter))
    return module
