"""Write photos and folders of frames, with the tags of their sources."""

import io
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image

from .._support.errors import InputError
from .footage import Footage, to_eight_bits
from .photo_tags import PhotoTags, exif_block, read_tags, with_chunks
from .pictures import Edit, Frame, Picture, Pixels, edited, whole
from .sphere_tags import whole_sphere, xmp_packet
from .stills import read_image, swap_red_and_blue

_JPEG, _TIFF, _HEIF = (".jpg", ".jpeg"), (".tif", ".tiff"), (".heic", ".heif")
_LOSSY = (*_JPEG, *_HEIF, ".avif")
_DEEP = (".png", *_TIFF, *_HEIF)
_PILLOW_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
    "AVIF": {"quality": 90, "subsampling": "4:4:4", "speed": 8},
}
_EXIF_PREFIX = 6  # bytes before the TIFF directory
_GREY_SPREAD = 2  # of 255: how far a fill may stray from grey in a grey photo


class FolderWriter:
    """PNG frames, named as their sources were, or by number."""

    def __init__(self, like: Footage) -> None:
        self.like = like

    def write_part(self, frames: Iterable[tuple[Picture, Sequence[Edit]]], first: int, folder: Path) -> None:
        for index, (picture, edits) in enumerate(frames, first):
            content, _ = _encode(edited(whole(picture), edits), ".png", self._tags(index))
            (folder / self.name(index)).write_bytes(content)

    def last_written(self, stop: int, folder: Path) -> Picture:
        return Pixels(read_image(folder / self.name(stop - 1)))

    def finish(self, folder: Path, path: Path) -> list[str]:
        folder.rename(path)
        if self.like.track:
            return ["sound, timing and tags (a folder holds only frames)"]
        return self._tags(0).left_out + (["the timing (a folder holds only frames)"] if self.like.times else [])

    def _tags(self, index: int) -> PhotoTags:
        if self.like.kind in ("video", "array"):
            return PhotoTags(gamut=self.like.gamut)
        return read_tags(self.like.files[index if self.like.kind == "folder" else 0])

    def name(self, index: int) -> str:
        if len(self.like.files) == self.like.count:
            return f"{self.like.files[index].stem}.png"
        digits = max(4, len(str(self.like.count - 1)))
        return f"{index:0{digits}}.png"


class PhotoWriter(FolderWriter):
    """One picture, tagged as a sphere and with its source's tags."""

    def __init__(self, suffix: str, like: Footage, *, lossless: bool) -> None:
        super().__init__(like)
        self.suffix = suffix
        if lossless and (suffix in _LOSSY or (suffix not in _DEEP and next(like.read()).dtype == np.uint16)):
            raise InputError(f"{suffix} cannot hold this picture without loss: write .png")

    def write_part(self, frames: Iterable[tuple[Picture, Sequence[Edit]]], first: int, folder: Path) -> None:
        ((picture, edits),) = frames
        self.frame, self.index = edited(whole(picture), edits), first

    def finish(self, folder: Path, path: Path) -> list[str]:
        like, tags = self.like, self._tags(self.index)
        # On a stereo picture, GPano would make a viewer wrap both eyes round one sphere.
        is_sphere = like.layout in (None, "mono") and not like.may_be_flat
        tags = replace(tags, sphere=whole_sphere(tags.sphere, like.size) if is_sphere else {})
        content, dropped = _encode(self.frame, self.suffix, tags)
        path.write_bytes(content)
        if read_image(path).shape[:2] != like.size:
            raise InputError("the written photo came out with the wrong size, and was discarded")
        if like.track:
            dropped.append("the video's sound and tags")
        return dropped + tags.left_out


def encoded(frame: Frame, suffix: str) -> bytes:
    """The content of a file that holds a frame (H, W, 3 or 4), or a grey one (H, W), and no tags."""
    return cv2.imencode(suffix, frame if frame.ndim == 2 else swap_red_and_blue(frame))[1].tobytes()


def _encode(frame: Frame, suffix: str, tags: PhotoTags) -> tuple[bytes, list[str]]:
    """The content of a picture's file, and what that format cannot keep."""
    dropped = []
    if frame.dtype == np.uint16 and suffix not in _DEEP:
        frame = to_eight_bits(frame)
        dropped.append("16-bit depth")
    if frame.shape[2] == 4 and suffix in (*_JPEG, ".bmp"):
        if frame[..., 3].min() < 255:
            dropped.append("transparency")
        frame = frame[..., :3]
    if tags.is_grey and suffix in (".png", *_JPEG, *_TIFF) and _is_grey(frame):
        frame = np.ascontiguousarray(frame[..., 1])
    elif tags.is_grey and tags.profile:
        tags = replace(tags, profile=None)
        dropped.append("the grey ICC profile")
    if tags.gamut and suffix not in (".png", *_HEIF):
        dropped.append("the HDR or wide-gamut colour tags (.png keeps them)")
    gamma = int.from_bytes(dict(tags.chunks).get(b"gAMA", b"")) / 100_000
    if gamma and abs(gamma - 1 / 2.2) > 0.01 and suffix != ".png":
        dropped.append("the PNG's gamma")
    if suffix == ".bmp":
        return encoded(frame, suffix), [*dropped, "the photo's tags"]

    exif, xmp = _exif_for(frame, tags), xmp_packet(tags.sphere, tags.xmp) if tags.sphere or tags.xmp else b""
    if suffix == ".png":
        return _png(frame, exif, xmp, tags), dropped
    if suffix in _TIFF:
        return _tiff(frame, exif, xmp, tags), dropped
    file, options = io.BytesIO(), {"exif": exif_block(exif) if exif else b"", "xmp": xmp, "icc_profile": tags.profile}
    try:
        if suffix in _HEIF:
            _save_heif(frame, file, options, tags)
        else:
            kind = Image.registered_extensions()[suffix]
            Image.fromarray(frame).save(file, kind, **options, **_PILLOW_OPTIONS[kind])
    except (ValueError, RuntimeError, OSError) as error:  # such as WebP's limit of 16,383 pixels
        raise InputError(f"{suffix} cannot hold this picture ({error}): write .png") from None
    return file.getvalue(), dropped


def _is_grey(frame: Frame) -> bool:
    return frame.shape[2] == 3 and bool(np.ptp(to_eight_bits(frame), axis=2).max() <= _GREY_SPREAD)


def _exif_for(frame: Frame, tags: PhotoTags) -> dict[int, Any]:
    """The EXIF, with the size that the picture has now that it is upright."""
    details = tags.exif.get(ExifTags.IFD.Exif, {})
    if ExifTags.Base.ExifImageWidth not in details:
        return tags.exif
    size = {ExifTags.Base.ExifImageHeight: frame.shape[0], ExifTags.Base.ExifImageWidth: frame.shape[1]}
    return tags.exif | {ExifTags.IFD.Exif: details | size}


def _png(frame: Frame, exif: dict[int, Any], xmp: bytes, tags: PhotoTags) -> bytes:
    """OpenCV writes the pixels, because it is quicker than Pillow and takes 16 bits."""
    chunks = list(tags.chunks)
    if tags.gamut:
        chunks.append((b"cICP", bytes([*tags.gamut, 0, 1])))  # RGB, in full range
    if tags.profile:
        chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(tags.profile)))
    if exif:
        chunks.append((b"eXIf", exif_block(exif)[_EXIF_PREFIX:]))
    if xmp:
        chunks.append((b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp))
    return with_chunks(encoded(frame, ".png"), chunks)


def _tiff(frame: Frame, exif: dict[int, Any], xmp: bytes, tags: PhotoTags) -> bytes:
    """No library writes both 16-bit colour and GPS. But EXIF is a TIFF's directory, so the samples can follow it."""
    height, width, channels = np.atleast_3d(frame).shape
    layout = {
        "ImageWidth": width,
        "ImageLength": height,
        "RowsPerStrip": height,
        "SamplesPerPixel": channels,
        "BitsPerSample": (8 * frame.itemsize,) * channels,
        "Compression": 1,  # none
        "PhotometricInterpretation": 1 if channels == 1 else 2,  # grey, or RGB
        "ExtraSamples": 2 if channels == 4 else None,  # alpha
        "StripOffsets": 0,  # Pillow counts it from the directory's end
        "StripByteCounts": frame.nbytes,
        "XMLPacket": xmp or None,
        "InterColorProfile": tags.profile,
    }
    fields = exif | {ExifTags.Base[name]: value for name, value in layout.items() if value is not None}
    return exif_block(fields)[_EXIF_PREFIX:] + frame.astype(frame.dtype.newbyteorder("<")).tobytes()


def _save_heif(frame: Frame, file: io.BytesIO, options: dict[str, Any], tags: PhotoTags) -> None:
    """Deep colour is stored in 10 bits."""
    import pillow_heif

    mode = ("RGBA" if frame.shape[2] == 4 else "RGB") + (";16" if frame.dtype == np.uint16 else "")
    if tags.gamut:
        options = options | {"color_primaries": tags.gamut[0], "transfer_characteristics": tags.gamut[1]}
    given = {name: value for name, value in options.items() if value}
    pillow_heif.encode(mode, frame.shape[1::-1], frame.tobytes(), file, quality=90, **given)
