"""Write photos and folders of frames."""

import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from .._support.errors import InputError
from .footage import Footage, to_eight_bits
from .images import opened, read_image, sphere_fields, swap_red_and_blue
from .pictures import Edit, Frame, Picture, Pixels, edited, whole

_DEEP_SUFFIXES = {".png", ".tif", ".tiff"}
_DESCRIPTIVE_EXIF = {
    ExifTags.Base[name]
    for name in ("ImageDescription", "Make", "Model", "Software", "DateTime", "Artist", "Copyright", "Rating")
}
_OPAQUE_EXIF = {ExifTags.Base.MakerNote, ExifTags.Base.ExifInteroperabilityOffset}
_PNG_HEADER = 33  # bytes of the signature and the first chunk


class FolderWriter:
    """PNG frames, named as their sources were, or by number."""

    def __init__(self, like: Footage) -> None:
        self.like = like

    def write_part(self, frames: Iterable[tuple[Picture, Sequence[Edit]]], first: int, folder: Path) -> None:
        for index, (picture, edits) in enumerate(frames, first):
            (folder / self._name(index)).write_bytes(encoded(edited(whole(picture), edits), ".png"))

    def last_written(self, stop: int, folder: Path) -> Picture:
        return Pixels(read_image(folder / self._name(stop - 1)))

    def finish(self, folder: Path, path: Path) -> list[str]:
        folder.rename(path)
        return ["sound, timing and tags (a folder holds only frames)"] if self.like.track else []

    def _name(self, index: int) -> str:
        digits = max(4, len(str(self.like.count - 1)))
        return f"{self.like.files[index].stem if self.like.files else f'{index:0{digits}}'}.png"


class PhotoWriter(FolderWriter):
    """One picture, tagged as a sphere and with its source's EXIF and profile."""

    def __init__(self, suffix: str, like: Footage, *, lossless: bool) -> None:
        self.like, self.suffix, self.is_jpeg = like, suffix, suffix in (".jpg", ".jpeg")
        deep = next(like.pictures()).rows(0, 1).dtype == np.uint16
        if lossless and (self.is_jpeg or (deep and suffix not in _DEEP_SUFFIXES)):
            raise InputError(f"{suffix} cannot hold this picture without loss: write .png")

    def write_part(self, frames: Iterable[tuple[Picture, Sequence[Edit]]], first: int, folder: Path) -> None:
        ((picture, edits),) = frames
        self.frame = edited(whole(picture), edits)

    def finish(self, folder: Path, path: Path) -> list[str]:
        dropped = self._write(self.frame, path)
        if read_image(path).shape[:2] != self.like.size:
            raise InputError("the written photo came out with the wrong size, and was discarded")
        return dropped + _left_out(self.like)

    def _write(self, frame: Frame, path: Path) -> list[str]:
        tags, deep = _tags(self.like, tiff=self.suffix in (".tif", ".tiff")), frame.dtype == np.uint16
        if deep and self.suffix in _DEEP_SUFFIXES:  # which Pillow cannot write
            content = encoded(frame, self.suffix)
            if self.suffix != ".png":
                path.write_bytes(content)
                return ["the photo's tags (a 16-bit PNG keeps them)"]
            Image.new("RGB", (1, 1)).save(carrier := io.BytesIO(), "png", **tags)
            chunks = carrier.getvalue()[_PNG_HEADER : carrier.getvalue().rindex(b"IDAT") - 4]
            path.write_bytes(content[:_PNG_HEADER] + chunks + content[_PNG_HEADER:])
            return []
        options: dict[str, Any] = (
            {"quality": 95, "subsampling": 0}
            if self.is_jpeg
            else {"lossless": True, "exact": True, "compress_level": 3}
        )
        Image.fromarray(to_eight_bits(frame[..., :3] if self.is_jpeg else frame)).save(
            path, Image.registered_extensions()[self.suffix], **options, **tags
        )
        dropped = ["16-bit depth"] * deep + ["transparency"] * (self.is_jpeg and frame.shape[2] == 4)
        return dropped + ["the photo's tags"] * (self.suffix == ".bmp")


def encoded(frame: Frame, suffix: str) -> bytes:
    return cv2.imencode(suffix, swap_red_and_blue(frame))[1].tobytes()


def _left_out(like: Footage) -> list[str]:
    """The tags of a source photo that could hold a picture of the removed object."""
    if not like.files:
        return []
    with opened(like.files[0]) as source:
        exif = source.getexif()
        found = {
            "the thumbnail": exif.get_ifd(ExifTags.IFD.IFD1),
            "the maker note": ExifTags.Base.MakerNote in exif.get_ifd(ExifTags.IFD.Exif),
            "XMP other than GPano": re.search(r"xmlns:(?!x=|rdf=|GPano=)", str(source.info.get("xmp", ""))),
        }
    return [name for name, present in found.items() if present]


def _tags(like: Footage, *, tiff: bool) -> dict[str, Any]:
    """Pillow's options for the tags of a photo. None may hold a preview, which would still show the object."""
    height, width = like.size
    sphere = {"ProjectionType": "equirectangular", "CroppedAreaLeftPixels": 0, "CroppedAreaTopPixels": 0}
    sphere |= {"FullPanoWidthPixels": width, "CroppedAreaImageWidthPixels": width}
    sphere |= {"FullPanoHeightPixels": height, "CroppedAreaImageHeightPixels": height}
    exif, profile = Image.Exif(), None
    if like.files:
        with opened(like.files[0]) as source:
            original = source.getexif()
            exif.update({tag: value for tag, value in original.items() if tag in _DESCRIPTIVE_EXIF})
            for group in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo):
                if fields := {tag: value for tag, value in original.get_ifd(group).items() if tag not in _OPAQUE_EXIF}:
                    exif[group] = fields
            profile = source.info.get("icc_profile") if source.mode in ("RGB", "RGBA", "P") else None
            sphere |= {
                name: text for name, text in sphere_fields(source).items() if not (like.fault and name in sphere)
            }
    if like.layout not in (None, "mono"):  # GPano would make a viewer wrap both eyes round one sphere
        sphere = {}
    fields_text = " ".join(f'GPano:{name}="{value}"' for name, value in sphere.items())
    xmp = (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description rdf:about="" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" {fields_text}/>'
        "</rdf:RDF></x:xmpmeta>"
    )
    if tiff:  # keeps its XMP among the other tags
        exif[ExifTags.Base.XMLPacket] = xmp.encode()
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp)
    return {"exif": exif.tobytes(), "icc_profile": profile, "xmp": xmp.encode(), "pnginfo": text}
