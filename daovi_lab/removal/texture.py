"""Give what no frame within reach sees a sharp texture, and carry it through time.

One finished frame is the key. Later frames read their gaps from it, along the flow or, under a still camera, in place.
The key is the frame before the gap opened, so it remembers real background. Only what that lacks is invented.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

from .. import masks, media, sphere
from ..media import Edit, Picture
from ..motion import destinations, warp
from ..sphere import size_of
from .chain import cell_corners
from .grain import Grain, grain_between, without_grain
from .invent import invent
from .paste import Layer, Noise, paste, relight
from .recall import DARK, copy_cells, gain_to, recall
from .shot import Patch, Sources
from .sizes import MARGIN, Band, Outline
from .slots import Frames, Slot
from .stillness import details, in_view, mismatch, nearness, rides_along, stands_still, stays_put

KEY_FRAMES = 16  # a moving camera takes a new key this often
WORN = 4.0  # keys that a texture lasts, since each resamples it. A smooth fill counts as twice that.
FADE = 8  # frames over which a fresh texture replaces a worn one
WANTING = 0.2  # a pixel with more than this share of smooth fill is in a gap
TIMID = 0.5  # the strength of invented detail where the texture is not bold
SAME_LIGHT = 0.08  # within this change of light, fine detail keeps its strength
LEAST_GAP = 6  # pixels of the working size
CALMING_FRAMES = 4


@dataclass(frozen=True)
class Aids:
    """What a whole job has to offer beyond its stream of frames."""

    again: Callable[[int], Frames] | None = None  # the stream anew, from a frame on
    plate: Picture | None = None  # the same view without the object
    before: Picture | None = None  # the finished frame before the first to do, when a job is resumed
    invented: dict[int, tuple[Band, Outline]] = field(default_factory=dict)  # by frame; two eyes must see alike
    steady: bool = False  # every frame has the same hole
    eye: int = 0
    eyes: int = 1


@dataclass(frozen=True)
class Draft:
    """A frame that is decided but not yet pasted."""

    slot: Slot
    image: Tensor  # (3, h, w)
    history: Tensor  # (2, h, w): the share that is invented, and how worn that is
    gap: Tensor  # (h, w)
    edit: Callable[[], Edit]

    @property
    def invented(self) -> float:
        """The share of the hole that no frame saw."""
        whole = masks.coverage(self.slot.outline.small)
        return masks.coverage((self.history[0] > 0.5).cpu().numpy() & self.slot.outline.small) / whole if whole else 0.0


def plain(slots: Sequence[Slot], t: int, patch: Patch, finished: Tensor) -> Draft:
    """The draft of frame `t` of a shot, with the method's own smooth fill."""
    gap, slot = 1 - patch.known, slots[t]
    edit = partial(paste, slot, finished, _layers(slots, t, patch))
    return Draft(slot, finished, torch.stack([gap, 2 * WORN * gap]), gap > WANTING, edit)


def _layers(slots: Sequence[Slot], t: int, patch: Patch) -> list[Layer]:
    return [Layer(*layer, lambda away: slots[t + away].band) for layer in patch.layers]


@dataclass(frozen=True)
class _Key:
    band: Band
    small: Tensor  # (5, h, w): its colours and its history
    gap: Tensor
    worn: "_Key | None" = None  # the same frame with the texture that is fading out

    def at(self, age: int) -> "_Key":
        if self.worn is None or age >= FADE:
            return self
        mixed = cv2.addWeighted(self.band.pixels, age / FADE, self.worn.band.pixels, 1 - age / FADE, 0)
        colours = torch.lerp(self.worn.small[:3], self.small[:3], age / FADE)
        return _Key(replace(self.band, pixels=mixed), torch.cat([colours, self.small[3:]]), self.gap)


class Texture:
    """Finishes the frames of a clip in order."""

    def __init__(self, aids: Aids) -> None:
        self.aids = aids
        self.forget()
        self._before: Picture | None = aids.before

    def forget(self) -> None:
        """Begin a new shot."""
        self._before = None
        self._key: _Key | None = None
        self._last: Draft | None = None
        self._grain: tuple[int, Grain | None] | None = None  # and the frame in which it was measured
        self._way: Tensor | None = None  # the flow to the key
        self._age, self._locked, self._looked_ahead, self._boldness = 0, True, False, 1.0
        # Whether invented shapes show, or only fine detail. When both camera and hole move, a gap is a scrap
        # between pieces of real background, and the smooth fill joins those better.
        self._bold = True

    def finish(self, slots: Sequence[Slot], t: int, patch: Patch, finished: Tensor, back: Tensor | None) -> Draft:
        """Frame `t` of a shot, given the flow to the one before: None if nothing moved."""
        if t == 0:
            self.forget()
        draft = plain(slots, t, patch, finished)
        if draft.gap.sum() < min(LEAST_GAP, slots[t].outline.small.sum()):
            self._key = None
        else:
            self._keep_up(slots, t, draft, back)
            draft = self._textured(slots, t, patch, draft)
        self._last, self._before = draft, None
        return draft

    def _keep_up(self, slots: Sequence[Slot], t: int, draft: Draft, back: Tensor | None) -> None:
        """Follow the way to the key, and take a new one when it no longer serves."""
        if self.aids.plate:
            self._key = self._key or _plate(self.aids.plate, draft)
            return
        calm = slots[t : t + 1 + CALMING_FRAMES] if self._last is None else slots[max(t - CALMING_FRAMES, 0) : t + 1]
        if not self._key:
            self._locked = stays_put(calm[0], calm[-1], draft.gap)
        self._bold = self._locked or rides_along(draft.gap, slots, t)
        self._boldness = min(max(self._boldness + (1 if self._bold else -1) / (FADE if self._key else 1), 0), 1)
        if self._last is None:
            self._take_key(draft, [] if self._before else calm)
            return
        if self._key:
            self._age += 1
            if back is not None:
                self._way = back if self._way is None else back + warp(self._way, back)
            self._judge_lock(self._key, draft)
            grown = (draft.gap & ~self._key.gap).any() if self._locked else self._age >= KEY_FRAMES
            if not grown and self._within(self._key, draft):
                return
        covered = draft.gap | self._key.gap if self._key and self._locked else draft.gap
        self._take_key(self._last, [])
        self._way, self._age = back, 1
        assert self._key
        self._key = replace(self._key, gap=covered)
        if self._locked:
            self._judge_lock(self._key, draft)

    def _judge_lock(self, key: _Key, draft: Draft) -> None:
        """Noise in the flow adds up. So the texture stays in place unless the flow clearly does better round it."""
        if self._way is None:
            self._locked = True
        elif self._locked or self._age >= KEY_FRAMES:
            image, hole = draft.slot.prepared()
            own, near = details(image), nearness(draft.gap) * (in_view(hole) > 0)
            moved = warp(key.small[:3], sphere.resize(self._way, size_of(hole)), "bicubic")
            staying, following = (mismatch(own, details(each), near) for each in (key.small[:3], moved))
            self._locked = following > 0.8 * staying - 0.005
            if self._locked and staying < 0.7 * following:
                self._way = None

    def _within(self, key: _Key, draft: Draft) -> bool:
        """Whether the rows of the key hold the gap, with some to spare."""
        ways = sphere.pixel_directions(size_of(draft.gap), draft.gap.device)[draft.gap]
        if self._way is not None and not self._locked:
            ways = ways + sphere.sample(self._way, ways).T
        rows, kept = sphere.direction_to_pixel(ways, key.band.size)[:, 1], key.band.rows
        spare = MARGIN / 180 * key.band.height / 5
        above, below = kept.start + spare if kept.start else -1, kept.stop - spare * (kept.stop < key.band.height)
        return bool(rows.min() >= above and rows.max() <= below)

    def _take_key(self, draft: Draft, calm: Sequence[Slot]) -> None:
        """Make a frame the key, and replace what is smooth or worn in it. `calm` is it and those that follow."""
        slot, self._way, self._age = draft.slot, None, 0
        if self._before:
            band = Band.of(self._before, slot.rows)
            self._key = _Key(
                band, torch.cat([_shrunk(band, draft), draft.history[:1], 0 * draft.history[:1]]), draft.gap
            )
            return
        band, history = slot.band, draft.history.clone()
        if len(calm) > 1 and all(each.rows == slot.rows for each in calm) and stands_still(calm):
            band = without_grain(band, [each.band for each in calm[1:]])
        history[1] += (not self._locked) * (history[1] > 0.1)
        band, old = band.edited(draft.edit()), self._key
        if old and self._locked:  # or grain and blur would pile up, key after key
            copy_cells(band, old.band, old.gap & draft.gap, gain_to(draft.image, old.small[:3], draft.gap.float()))
        self._key = _Key(band, torch.cat([draft.image, history]), draft.gap)
        due = (history[1] > WORN) & slot.prepared()[1]
        if due.sum() < max(min(LEAST_GAP, slot.outline.small.sum()), 0.3 * draft.gap.sum() * (not self._locked)):
            return

        if not self._bold and slot.size == band.size:  # no finer detail exists
            return
        band = replace(band, pixels=band.pixels.copy())
        history[1][due] = 0.2
        if self.aids.again and self._locked and not self._looked_ahead:
            self._looked_ahead = True
            for part in recall(band, *slot.prepared(), due, self.aids.again(slot.index + 1)):
                history[:, part], due = 0, due & ~part
        if (other := self.aids.invented.pop(slot.index, None)) and self.aids.eye and slot.outline.same_as(other[1]):
            copy_cells(band, other[0], due)
        elif due.any():
            invent(band, due.cpu().numpy(), draft.image.cpu())
            if self.aids.eye < self.aids.eyes - 1:
                self.aids.invented.clear()
                self.aids.invented[slot.index] = band, slot.outline
        worn = self._key if draft is self._last else None
        self._key = _Key(band, torch.cat([_shrunk(band, draft), history]), draft.gap, worn)

    def _textured(self, slots: Sequence[Slot], t: int, patch: Patch, draft: Draft) -> Draft:
        assert self._key
        slot, key, share, size = draft.slot, self._key.at(self._age), 1 - patch.known, size_of(draft.gap)
        way, found = None if self._locked else self._way, key.small
        if way is not None:
            ends, pixels = destinations(sphere.resize(way, size)), share > 0
            found = sphere.sample(key.small, ends)
            found[:3, pixels] = sphere.sample(key.small[:3], ends[pixels], "bicubic")
        # Along a flow the key can go astray, so there the method's own fill sets the broad colours.
        gain = gain_to(draft.image, found[:3], patch.known if self._locked else torch.ones_like(share))
        real = (1 - found[3]).clamp(0, 1) ** 4
        bold = real + self._boldness * (1 - real)
        image = torch.lerp(draft.image, (found[:3] + DARK) * gain - DARK, share * bold)

        grain = self._noise(slots, t) if self._locked else None
        if size == slot.outline.size:
            noise = torch.from_numpy(grain(size)).to(image.device).movedim(-1, 0) / slot.band.peak if grain else 0
            edit = partial(paste, slot, image + share * noise)
        elif (
            way is None
            and not patch.layers
            and self._boldness == 1
            and (gain - 1).abs()[:, draft.gap].max() < SAME_LIGHT
        ):
            edit = partial(relight, slot, key.band, (found[:3] + DARK) * (gain - 1), grain)
        else:
            pixels = (sphere.soften(share) > 0).flatten().nonzero()[:, 0]
            directions = cell_corners(size, pixels)
            directions = directions if way is None else directions + sphere.sample(way, directions).movedim(0, -1)
            strength = share * gain.mean(0) * (TIMID + (1 - TIMID) * bold)
            colours, weight = (field.flatten(-2)[..., pixels] for field in (found[:3], strength))
            own = Layer(
                Sources(pixels, torch.ones_like(pixels), 0 * weight, directions, colours),
                weight,
                lambda _: key.band,
                grain,
            )
            edit = partial(paste, slot, image, [*_layers(slots, t, patch), own])
        return Draft(slot, image, found[3:] * share, draft.gap, edit)

    def _noise(self, slots: Sequence[Slot], t: int) -> Noise | None:
        slot, other = slots[t], slots[t - 1 if t else min(1, len(slots) - 1)]
        if other is not slot and (self._grain is None or slot.index >= self._grain[0] + KEY_FRAMES):
            hole = slot.prepared()[1]
            ring = (sphere.soften(hole.float(), 6) > 0) & (in_view(hole, other.prepared()[1]) > 0)
            self._grain = slot.index, grain_between(slot.band, other.band, ring.cpu().numpy())
        return self._grain[1].seeded(2 * slot.index + self.aids.eye) if self._grain and self._grain[1] else None


def _shrunk(band: Band, draft: Draft) -> Tensor:
    """A draft's image (3, h, w), with its hole as in this band of the same frame."""
    frame = np.zeros((*band.size, 3), band.pixels.dtype)
    frame[band.top : band.rows.stop] = band.pixels[..., :3]
    small = media.to_tensor(media.Pixels(frame).small(draft.slot.size)).to(draft.image.device)
    return small.where(draft.slot.prepared()[1], draft.image)


def _plate(plate: Picture, draft: Draft) -> _Key:
    small = media.to_tensor(plate.small(draft.slot.size)).to(draft.image.device)
    band = Band(media.whole(plate), 0, plate.size[0])
    return _Key(band, torch.cat([small, 0 * draft.history]), draft.gap)
