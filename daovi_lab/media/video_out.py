"""Write video, with the sound, timing and colour of its source."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
import cv2
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray

from ..errors import InputError
from .footage import Footage, Frame, Hole
from .spherical_tag import add_spherical_tag
from .video_in import EXACT, as_fraction, is_deep, opened

_H264 = ("libx264", {"preset": "veryfast", "crf": "18"})
_VP9 = ("libvpx-vp9", {"crf": "24", "b": "0", "cpu-used": "5", "row-mt": "1"})
_TAGGABLE = {".mp4", ".m4v", ".mov"}
_KEPT_FORMATS = {f"yuv{chroma}p{depth}" for chroma in (420, 422, 444) for depth in ("", "10le")} | {"yuvj420p"}
_BT709, _SRGB = 1, 13  # code points of ITU-T H.273


def write_video(edits: Iterator[tuple[Frame, Hole]], path: Path, like: Footage, *, spherical: bool = True) -> list[str]:
    """Encode the frames of `like`, each changed only in its hole. Returns what was not kept."""
    suffix = path.suffix.lower()
    with av.open(str(path.absolute()), "w", format="mp4" if suffix == ".m4v" else None) as container:
        codec, options = _VP9 if suffix == ".webm" else _H264
        encoder = _Encoder(container, codec, options, like)
        if like.kind == "video" and like.path is not None:
            dropped = _follow_source(edits, encoder, like.path, suffix)
        else:
            dropped = []
            for index, (frame, _) in enumerate(edits):
                encoder.put(encoder.convert(frame, None), index, 1, 1 / like.rate)
        encoder.finish()
    if spherical and suffix in _TAGGABLE:
        add_spherical_tag(path, like.pose or (0, 0, 0))
    elif like.pose is not None:
        dropped.append("the 360 tag (.mp4 and .mov keep it)")
    return dropped


class _Encoder:
    """A video stream that takes its format from the first frame put into it."""

    def __init__(self, container: OutputContainer, codec: str, options: dict[str, str], like: Footage) -> None:
        self.container, self.rate = container, like.rate.limit_denominator(65535)
        self.stream = cast(av.VideoStream, container.add_stream(codec, rate=self.rate, options=options))
        context = self.stream.codec_context
        context.height, context.width = like.size
        context.thread_type = "AUTO"
        self.started = False
        self._durations: dict[Fraction, Fraction] = {}
        self._reformatter = VideoReformatter()

    def convert(self, frame: Frame, source: av.VideoFrame | None) -> av.VideoFrame:
        """An RGB frame in the pixel format and colours of the `source` frame, or else in BT.709."""
        deep = frame.dtype == np.uint16
        picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame[..., :3]), "rgb48le" if deep else "rgb24")
        odd = picture.width % 2 or picture.height % 2  # halved chroma needs even sizes
        pixels = f"yuv{444 if odd else 420}p{'10le' if deep else ''}"
        if source is not None and source.format.name in _KEPT_FORMATS and not odd:
            pixels = source.format.name
        if source is None or source.format.is_rgb or source.format.has_palette:
            tags = (_BT709, int(ColorRange.MPEG), _BT709, _SRGB)
        else:
            tags = (source.colorspace, source.color_range, source.color_primaries, source.color_trc)
        picture.colorspace, picture.color_range, picture.color_primaries, picture.color_trc = tags
        levels = tags[1] or ColorRange.MPEG
        picture = self._reformatter.reformat(picture, format=pixels, dst_color_range=levels, interpolation=EXACT)
        picture.colorspace, picture.color_range = tags[:2]
        return picture

    def put(self, picture: av.VideoFrame, start: int, duration: int, time_base: Fraction) -> None:
        """Encode a frame that is shown from `start` for `duration`, both in units of `time_base` seconds."""
        if not self.started:
            context = self.stream.codec_context
            context.pix_fmt, context.time_base, self.stream.time_base = picture.format.name, time_base, time_base
            for tag in ("colorspace", "color_range", "color_primaries", "color_trc"):
                setattr(context, tag, getattr(picture, tag))
            self.started = True
        picture.pts, picture.time_base, picture.pict_type = start, time_base, 0
        self._durations[start * time_base] = duration * time_base
        self._mux(self.stream.encode(picture))

    def finish(self) -> None:
        self._mux(self.stream.encode(None))

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:  # encoders forget durations, and the last one sets the video's length
            time_base = as_fraction(packet.time_base)
            packet.duration = round(self._durations.pop(packet.pts * time_base, 0) / time_base)
            self.container.mux(packet)


def _follow_source(edits: Iterator[tuple[Frame, Hole]], encoder: _Encoder, path: Path, suffix: str) -> list[str]:
    """Walk through the source again: copy its sound, and encode each edit at its frame's time."""
    with opened(path) as source:
        video, output = source.streams.video[0], encoder.container
        output.metadata.update(source.metadata)
        if video.sample_aspect_ratio:
            encoder.stream.codec_context.sample_aspect_ratio = video.sample_aspect_ratio
        sound = {}
        for track in source.streams.audio:
            try:
                sound[track.index] = output.add_stream_from_template(track)
            except ValueError:
                raise InputError(
                    f"{suffix} cannot hold the {track.codec_context.name} sound of {path}: write .mkv"
                ) from None
            sound[track.index].metadata.update(track.metadata)

        time_base = as_fraction(video.time_base or Fraction(1, 90000))
        step = max(1, round(1 / (encoder.rate * time_base)))
        start, waiting = -step, []
        for packet in source.demux(video, *source.streams.audio):
            if packet.stream is not video:
                if packet.size:
                    packet.stream = sound[packet.stream.index]
                    waiting.append(packet)
            else:
                for original in video.decode(packet):
                    frame, hole = next(edits)
                    picture = encoder.convert(frame, original)
                    if not original.rotation:
                        _restore_outside(picture, original, hole)
                    stamp = original.dts if source.format.name == "avi" else original.pts  # AVI stores no pts
                    start = stamp if stamp is not None and (stamp > start or not encoder.started) else start + step
                    encoder.put(picture, start, original.duration or step, time_base)
            if encoder.started:  # the first packet fixes the header, which needs the video's format
                output.mux(waiting)
                waiting.clear()
        next(edits, None)  # lets the reader make its checks at the end
        others = (track for track in source.streams if track is not video and track.type != "audio")
        return [f"track {track.index} ({track.type})" for track in others]


def _restore_outside(picture: av.VideoFrame, original: av.VideoFrame, hole: Hole) -> None:
    """Put back the original samples outside the hole, which a trip through RGB would round and clip."""
    if (picture.format.name, picture.width, picture.height) != (original.format.name, original.width, original.height):
        return
    dtype = np.uint16 if is_deep(original) else np.uint8

    def samples(plane: Any) -> NDArray[Any]:
        return np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]

    for new, old in zip(picture.planes, original.planes, strict=True):
        share = cv2.resize(hole * np.uint8(255), (new.width, new.height), interpolation=cv2.INTER_AREA)
        np.copyto(samples(new), samples(old), where=share == 0)
