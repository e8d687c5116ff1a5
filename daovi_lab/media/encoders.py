"""Choose how a video is encoded: as its source was, where the container and the encoders allow."""

import os
from dataclasses import dataclass
from itertools import product

import av

from .._support.errors import InputError
from .footage import Footage
from .planes import PLANAR, Colours, bits_of

_MP4 = {".mp4", ".m4v", ".mkv"}
_BT709: Colours = (1, 1, 1, 13)  # limited range, with sRGB's curve
_RGB: Colours = (0, 2, 1, 13)
os.environ.setdefault("SVT_LOG", "1")  # or it prints its settings for every part


@dataclass(frozen=True)
class Codec:
    name: str  # as users type it
    encoder: str
    suffixes: set[str]
    usual: dict[str, str] | None  # options for no visible loss
    lossless: dict[str, str] | None
    delay: int = 0  # frames by which decoding runs ahead of showing
    part_format: str = "mp4"


_X264 = {"preset": "veryfast", "x264-params": "stitchable=1"}
_VP9 = {"cpu-used": "5", "row-mt": "1"}
CODECS = (
    Codec("h264", "libx264", _MP4 | {".mov"}, _X264 | {"crf": "18"}, _X264 | {"qp": "0"}, 2),
    Codec("h264", "libx264rgb", _MP4 | {".mov"}, None, _X264 | {"qp": "0"}, 2),
    Codec(
        "hevc",
        "libx265",
        _MP4 | {".mov"},
        {"preset": "superfast", "crf": "18", "x265-params": "log-level=none"},
        {"preset": "superfast", "x265-params": "log-level=none:lossless=1"},
        2,
    ),
    Codec("vp9", "libvpx-vp9", _MP4 | {".webm"}, _VP9 | {"crf": "20", "b": "0"}, _VP9 | {"lossless": "1"}),
    Codec("av1", "libsvtav1", _MP4 | {".webm"}, {"preset": "9", "crf": "20"}, None),
    Codec("prores", "prores_ks", {".mov", ".mkv"}, {"bits_per_mb": "8000"}, None, part_format="mov"),
    Codec("ffv1", "ffv1", {".mkv"}, {"level": "3"}, {"level": "3"}),
)


@dataclass(frozen=True)
class Encoding:
    codec: Codec
    options: dict[str, str]
    pixels: str
    colours: Colours
    lossless: bool
    dropped: list[str]


def choose_encoding(like: Footage, suffix: str, wanted: str | None = None, *, lossless: bool = False) -> Encoding:
    """The encoding that keeps most of `like`: its samples' format first, and then its codec."""
    track, odd = like.track, like.size[0] % 2 or like.size[1] % 2  # halved chroma needs even sizes
    if track:
        bits, clear = bits_of(track.pixels), any(part.is_alpha for part in av.VideoFormat(track.pixels).components)
    else:
        sample = next(like.read())
        bits, clear = 8 * sample.itemsize, sample.shape[2] == 4
    usual = [f"yuv{444 if odd else 420}p{depth}" for depth in (["10le", ""] if bits > 8 else [""])]
    usual.append("yuv422p10le")  # the least that ProRes takes
    if track and PLANAR.fullmatch(track.pixels):
        exact, colours = [track.pixels], track.colours
    else:
        exact = (["gbrp16le"] if bits > 8 else ["rgb24", "gbrp", "bgr0"]) * lossless
        colours = _RGB if lossless else _BT709
    codecs = [codec for codec in CODECS if suffix in codec.suffixes and wanted in (None, codec.name)]
    if not codecs:
        suffixes = sorted({each for codec in CODECS if codec.name == wanted for each in codec.suffixes})
        raise InputError(f"{suffix} cannot hold {wanted}: write {' or '.join(suffixes)}")
    codecs.sort(key=lambda codec: not (track and codec.name == track.codec))

    for pixels, codec in product(exact if lossless else exact + usual, codecs):
        options = codec.lossless if lossless else codec.usual
        if options is not None and _takes(codec, pixels, like):
            dropped = [f"{bits}-bit depth"] * (bits_of(pixels) < bits) + ["transparency"] * clear
            if track and not wanted and codec.name != track.codec:
                dropped.append(f"the codec ({track.codec} became {codec.name})")
            if exact and pixels not in exact and bits_of(pixels) >= bits:
                dropped.append(f"the chroma format ({exact[0]} became {pixels})")
            return Encoding(codec, options, pixels, colours, lossless, dropped)
    raise InputError(
        f"{wanted or suffix} cannot hold {bits}-bit frames of {like.size[1]}×{like.size[0]}"
        f"{' without loss' * lossless}: write .mkv with no --codec, or a folder"
    )


def _takes(codec: Codec, pixels: str, like: Footage) -> bool:
    if codec.encoder not in av.codecs_available:
        return False
    odd = "444" not in pixels and pixels.startswith("yuv") and (like.size[0] % 2 or like.size[1] % 2)
    formats = [each.name for each in av.Codec(codec.encoder, "w").video_formats or ()]
    return pixels in formats and not (odd and codec.name in ("h264", "hevc", "av1"))
