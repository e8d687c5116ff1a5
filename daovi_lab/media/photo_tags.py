"""The tags of a picture that its output keeps. None may hold a preview, which would still show the removed object."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from PIL import ExifTags, Image

from .footage import LONGEST_TAG, Gamut, unusual_gamut
from .sphere_tags import fields_in, parse, properties_in, split_name
from .stills import Header, first_bytes, opened, opened_exif, read_header, reading

Chunk = tuple[bytes, bytes]  # of a PNG: its kind and its content

_DESCRIPTIVE_EXIF = {
    ExifTags.Base[name]
    for name in (
        *("ImageDescription", "Make", "Model", "Software", "HostComputer", "DateTime", "Artist", "Copyright"),
        *("XResolution", "YResolution", "ResolutionUnit", "Rating", "RatingPercent"),
        *("XPTitle", "XPComment", "XPAuthor", "XPKeywords", "XPSubject"),
    )
}
_COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"mDCV", b"cLLI")
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_PNG_SIGNATURE, _PNG_HEADER = 8, 33  # bytes; the header is the signature and the first chunk


@dataclass(frozen=True)
class PhotoTags:
    exif: dict[int, Any] = field(default_factory=dict)  # with GPS, and without the orientation
    profile: bytes | None = None  # ICC
    gamut: Gamut | None = None
    sphere: dict[str, str] = field(default_factory=dict)  # the GPano fields
    xmp: list[Element] = field(default_factory=list)  # other properties, such as the title and the rights
    chunks: list[Chunk] = field(default_factory=list)  # what only a PNG holds: its gamma and its texts
    is_grey: bool = False
    left_out: list[str] = field(default_factory=list)  # what no output keeps

    def names(self) -> list[str]:
        """The tags that are there, in words."""
        found = {
            "EXIF": self.exif,
            "GPS": self.exif.get(ExifTags.IFD.GPSInfo),
            "ICC profile": self.profile,
            "GPano": self.sphere,
            "XMP": self.xmp,
        }
        return [name for name, present in found.items() if present]


def is_photo(path: Path) -> bool:
    """Whether a picture has the tags of a camera or of a panorama, which the frames of a video lack."""
    tags = read_tags(path)
    return bool(tags.sphere or tags.exif.keys() & {ExifTags.Base.Make, ExifTags.Base.Model, ExifTags.IFD.GPSInfo})


def read_tags(path: Path) -> PhotoTags:
    header = read_header(path)
    with reading(path):
        chunks = list(_chunks_in(path)) if header.format == "PNG" else []
    with _stored_tags(path, header, chunks) as (exif, info):
        kept_exif, left_out = _split_exif(exif)
    packet = info.get("xmp") or b""
    packet = packet[0] if isinstance(packet, tuple) else packet  # a TIFF may store it in several ways
    root = parse(packet.encode() if isinstance(packet, str) else packet)
    others = [each for each in properties_in(root) if split_name(each.tag)[0] != "GPano"]
    xmp = [each for each in others if _is_descriptive(each)]
    profile = info.get("icc_profile") or None
    is_grey, is_converted = header.colours == "grey", header.colours in ("CMYK", "CIELAB")
    lost = {
        "XMP that is not descriptive": len(xmp) < len(others),
        "the IPTC block": info.get("photoshop"),
        "further pictures in the file, such as previews and gain maps": (
            header.format == "MPO" or any(info.get(name) for name in ("aux", "depth_images", "thumbnails"))
        ),
        f"{header.colours} colour, which became sRGB": is_converted,
        f"{header.bits}-bit samples, which became 16-bit": header.bits > 16,
    }
    left_out += [name for name, present in lost.items() if present]
    sphere, gamut = fields_in(root, "GPano"), None if profile else _gamut(path, header, chunks)
    chunks = [chunk for chunk in chunks if chunk[0] in _COLOUR_CHUNKS or _is_plain_text(chunk)]
    return PhotoTags(kept_exif, None if is_converted else profile, gamut, sphere, xmp, chunks, is_grey, left_out)


@contextmanager
def _stored_tags(path: Path, header: Header, chunks: list[Chunk]) -> Iterator[tuple[Image.Exif, dict[Any, Any]]]:
    """The EXIF, and the other tags under Pillow's names."""
    if header.format == "TIFF":
        with opened_exif(path, header) as exif:
            names = {"xmp": "XMLPacket", "icc_profile": "InterColorProfile", "photoshop": "IPTCNAA"}
            yield exif, {name: exif.get(ExifTags.Base[tag]) for name, tag in names.items()}
    elif header.format == "PNG":  # tags may follow the pixels, which Pillow would decode to get there
        Image.new("L", (1, 1)).save(tiny := io.BytesIO(), "png")
        with reading(path), Image.open(io.BytesIO(with_chunks(tiny.getvalue(), chunks))) as image:
            yield image.getexif(), image.info
    else:
        with opened(path) as image:
            yield image.getexif(), image.info


def _split_exif(exif: Image.Exif) -> tuple[dict[int, Any], list[str]]:
    """The fields to keep, and the names of what is left out."""
    details = dict(exif.get_ifd(ExifTags.IFD.Exif))
    has_maker_note = details.pop(ExifTags.Base.MakerNote, None) is not None
    if ExifTags.IFD.Interop in details:  # it says whether a camera's JPEG is in Adobe RGB
        details[ExifTags.IFD.Interop] = exif.get_ifd(ExifTags.IFD.Interop)
    descriptive: dict[int, Any] = {tag: exif[tag] for tag in _DESCRIPTIVE_EXIF if tag in exif}
    kept = {tag: value for tag, value in descriptive.items() if _is_writable(tag, value)}
    is_malformed = len(kept) < len(descriptive)
    for group, fields in ((ExifTags.IFD.Exif, details), (ExifTags.IFD.GPSInfo, exif.get_ifd(ExifTags.IFD.GPSInfo))):
        if writable := {tag: value for tag, value in fields.items() if _is_writable(group, {tag: value})}:
            kept[group] = writable
        is_malformed |= len(writable) < len(fields)
    lost = {
        "the thumbnail": not exif.get(ExifTags.Base.StripOffsets) and exif.get_ifd(ExifTags.IFD.IFD1),
        "the maker note": has_maker_note,
        "malformed EXIF fields": is_malformed,
    }
    return kept, [name for name, present in lost.items() if present]


def _is_writable(tag: int, value: Any) -> bool:
    """Cameras write fields of the wrong type, which Pillow reads but cannot write."""
    try:
        exif_block({tag: value})
    except (TypeError, ValueError, AttributeError, ArithmeticError, struct.error):
        return False
    return True


def exif_block(fields: dict[int, Any]) -> bytes:
    """EXIF as a JPEG holds it: six bytes, and then a little-endian TIFF directory."""
    exif = Image.Exif()
    exif.endian = "<"
    exif.update(fields)
    return exif.tobytes()


def _is_descriptive(xmp: Element) -> bool:
    """Other namespaces hold depth maps, the places of embedded pictures, or edits that would be applied again."""
    prefix, name = split_name(xmp.tag)
    return prefix is not None and name != "Thumbnails" and len("".join(xmp.itertext()).strip()) <= LONGEST_TAG


def _is_plain_text(chunk: Chunk) -> bool:
    kind, content = chunk
    return kind in _TEXT_CHUNKS and len(content) <= LONGEST_TAG and not content.startswith((b"XML:", b"Raw profile"))


def _gamut(path: Path, header: Header, chunks: list[Chunk]) -> Gamut | None:
    """From a PNG's cICP chunk, or the nclx box of AVIF and HEIC."""
    if len(cicp := dict(chunks).get(b"cICP", b"")) >= 2:
        return unusual_gamut(cicp[0], cicp[1])
    if header.format in ("AVIF", "HEIF") and len(nclx := first_bytes(path).partition(b"colrnclx")[2]) >= 4:
        return unusual_gamut(*struct.unpack_from(">2H", nclx))
    return None


def _chunks_in(path: Path) -> Iterator[Chunk]:
    """The chunks of a PNG that hold tags."""
    with path.open("rb") as file:
        file.seek(_PNG_SIGNATURE)
        while len(start := file.read(8)) == 8 and (kind := start[4:]) != b"IEND":
            size = int.from_bytes(start[:4])
            end = file.tell() + size + 4
            if kind in (*_COLOUR_CHUNKS, *_TEXT_CHUNKS, b"cICP", b"iCCP", b"eXIf"):
                yield kind, file.read(size)
            file.seek(end)


def with_chunks(png: bytes, chunks: list[Chunk]) -> bytes:
    """A PNG file with more chunks."""
    added = (
        struct.pack(">I4s", len(content), kind) + content + struct.pack(">I", zlib.crc32(kind + content))
        for kind, content in chunks
    )
    return b"".join([png[:_PNG_HEADER], *added, png[_PNG_HEADER:]])
