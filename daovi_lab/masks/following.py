"""Follow a clicked object through a clip, in a view that turns and zooms with it and so meets no seam and no pole.

SAM 2.1 finds the object in keyframes. Between them its mask is warped by optical flow, from both sides.
"""

import math
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from threading import Lock
from typing import Any, Self

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import sphere
from .._support.errors import InputError, missing_extra
from ..media import Frame, Hole, standardised, to_tensor
from .raster import direction
from .shapes import Prompt

MODEL = "facebook/sam2.1-hiera-tiny"
SIDE = 512  # half the model's own: a quarter of the work, and a view is filled by its object anyway
OFF, ON, TOP_LEFT, BOTTOM_RIGHT = range(4)  # what a point says
_MEMORY = 16  # views that the model still consults
PLAUSIBLE = 0.3  # of the best score: a larger mask that scores this much is taken for the whole object
CERTAIN = 0.97  # a score that parts of things seldom get; a larger mask then only adds a halo
SCENERY = 0.4  # of the view: a larger mask is more likely the wall or the ground behind the object
_wants_whole = ContextVar("wants_whole", default=False)  # threads share the model
_loading = Lock()  # the studio may start a second track while the first still loads the model


def _download() -> Path:
    """The folder of the model's files. Once they are there, the network is not asked again."""
    try:
        import huggingface_hub as hub
    except ImportError:
        raise missing_extra("following an object", "hub") from None
    for name in ("config.json", "model.safetensors"):
        if not isinstance(file := hub.try_to_load_from_cache(MODEL, name), str):
            try:
                # If the hub is silent this gives up after ten seconds, where the download would try for six minutes.
                hub.get_hf_file_metadata(hub.hf_hub_url(MODEL, name), timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
                file = hub.hf_hub_download(MODEL, name)
            except Exception as error:  # the hub passes on the errors of its HTTP clients, which share no base class
                cause = str(error.__cause__ or error).partition("\n")[0]
                raise InputError(
                    f"cannot download {MODEL} (150 MB), which following an object needs the first time: {cause:.200}"
                ) from None
    return Path(str(file)).parent


@cache
def _model(folder: Path) -> Any:
    try:
        from transformers import Sam2VideoConfig, Sam2VideoModel, logging
    except ImportError:
        raise missing_extra("following an object", "hub") from None
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    config = Sam2VideoConfig.from_pretrained(folder)
    config.image_size = config.prompt_encoder_config.image_size = SIDE
    config.vision_config.backbone_feature_sizes = [[SIDE // stride] * 2 for stride in (4, 8, 16)]
    config.memory_attention_rope_feat_sizes = [SIDE // 16] * 2
    model = Sam2VideoModel.from_pretrained(folder, config=config).eval()
    model.mask_decoder.register_forward_hook(_prefer_whole)
    return model


def _prefer_whole(_decoder: object, _inputs: object, outputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """For one click SAM offers three masks, and often scores a shirt above its wearer. Favour the largest."""
    logits, scores, *rest = outputs
    if _wants_whole.get() and scores.max() < CERTAIN:
        areas = (logits > 0).float().mean((-2, -1))
        is_plausible = (scores > PLAUSIBLE * scores.max()) & (areas < SCENERY)
        scores = torch.where(is_plausible | (scores == scores.max()), areas, -1)
    return logits, scores, *rest


class Segmenter:
    """Remembers how its object looked in the views so far."""

    def __init__(self, whole: bool = False) -> None:
        self._whole = whole  # a first click means the whole object, and not the part that the model is surest of
        folder = _download()
        with _loading:
            self._model, self._views = _model(folder), 0
        from transformers import Sam2VideoInferenceSession

        self._session = Sam2VideoInferenceSession(video_height=SIDE, video_width=SIDE, dtype=torch.float32)

    @classmethod
    def from_mask(cls, view: Frame, mask: NDArray[np.bool_]) -> Self:
        """One that has been shown its object as a mask (SIDE, SIDE) in a first view."""
        segmenter = cls()
        session = segmenter._session
        session.add_mask_inputs(session.obj_id_to_idx(0), 0, torch.from_numpy(mask)[None, None])
        session.obj_with_new_inputs = [0]
        segmenter(view, np.zeros((0, 2)), [])
        return segmenter

    @torch.inference_mode()
    def __call__(self, view: Frame, points: NDArray[Any], labels: list[int]) -> NDArray[np.float32]:
        """The logits (SIDE / 4, SIDE / 4) of the object in the next view. The first must have `points` (N, 2)."""
        session, index = self._session, self._views
        if labels:
            given = {"point_coords": torch.tensor(points).float()[None, None], "point_labels": torch.tensor([[labels]])}
            session.add_point_inputs(session.obj_id_to_idx(0), index, given)
            session.obj_with_new_inputs = [0]
        _wants_whole.set(self._whole and bool(labels))
        found = self._model(session, frame_idx=index, frame=standardised(to_tensor(view)))
        self._views += 1
        session.processed_frames[index] = torch.empty(0)  # only their number matters from here on
        session.output_dict_per_obj[0]["non_cond_frame_outputs"].pop(index - _MEMORY, None)
        return found.pred_masks[0, 0].float().numpy()


KEYFRAMES = 3  # frames apart at most
STRAYED = 0.2  # of the view's side: an object that has moved this far makes a keyframe at once
ROOM = 2.0  # a view's reach, over its object's
REACHES = (8.0, 100.0)  # degrees
FIRST_REACH = 45.0  # for a click, which does not tell the object's size
FLOW_SIDE = 256
MAX_PARTS = 12
ANCHORS = 2  # points that hold on to the tracked object while a click corrects it

Logits = NDArray[Any]  # (FLOW_SIDE, FLOW_SIDE), positive on the object


@dataclass(frozen=True)
class _View:
    axes: Tensor
    reach: float  # degrees from its centre to its edge

    @classmethod
    def round(cls, directions: Tensor, least: float = 0.0) -> "_View":
        """An upright view with `ROOM` round some directions (N, 3)."""
        centre = sphere.normalise(directions.mean(0))
        radius = math.degrees(sphere.geodesic_distance(directions, centre).max())
        axes = sphere.rotation_matrix(*sphere.direction_to_lonlat(centre).rad2deg())
        return cls(axes, min(max(ROOM * radius, least, REACHES[0]), REACHES[1]))

    def after(self, logits: Logits) -> "_View":
        """The view for the next keyframe. It turns the shortest way, or it would spin at a pole."""
        if not (logits > 0).any():
            return _View(self.axes, min(1.1 * self.reach, max(self.reach, FIRST_REACH)))
        aim = _View.round(self.rays[torch.from_numpy(logits > 0)], 0.9 * self.reach)
        forward = aim.axes[:, 2]
        # Away from the poles it slowly rights itself.
        right = self.axes[:, 0] + 0.3 * (1 - forward[1] ** 2) ** 2 * aim.axes[:, 0]
        right = sphere.normalise(right - forward * sphere.dot(right, forward))
        return _View(torch.stack([right, sphere.cross(forward, right), forward], 1), min(aim.reach, 1.3 * self.reach))

    def directions(self, pixels: Tensor, side: int = FLOW_SIDE) -> Tensor:
        return sphere.turn(sphere.Wide(side, self.reach).unproject(pixels), self.axes)

    def places(self, directions: Tensor, side: int = FLOW_SIDE) -> NDArray[Any]:
        return sphere.Wide(side, self.reach).project(sphere.turn(directions, self.axes.mT)).contiguous().numpy()

    @cached_property
    def rays(self) -> Tensor:
        return self.directions(sphere.pixel_grid((FLOW_SIDE, FLOW_SIDE)))

    def of(self, frame: Frame) -> Frame:
        """(SIDE, SIDE, 3) of a panorama."""
        rays = self.directions(sphere.pixel_grid((SIDE, SIDE)), SIDE)
        x, y = sphere.direction_to_pixel(rays, (len(frame), frame.shape[1])).movedim(-1, 0).contiguous().numpy()
        return cv2.remap(frame, x, y.clip(0, len(frame) - 1), cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)

    def grey(self, frame: Frame) -> Frame:
        return cv2.cvtColor(
            cv2.resize(self.of(frame), (FLOW_SIDE,) * 2, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2GRAY
        )


def follow(
    frames: Iterator[tuple[int, Frame]], prompts: dict[int, list[Prompt]], whole: bool = True
) -> Iterator[list[list[float]]]:
    """The object's outlines in each of some numbered frames. `prompts` are by frame, and the first frame has some."""
    index, frame = next(frames)
    segmenter, view, logits = _begin(frame, prompts[index], whole)
    yield _outlines(view, logits)
    following, flow = next(frames, None), cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)

    def carried(logits: Logits, source: Frame, target: Frame) -> Logits:
        places = flow.calc(target, source, None) + sphere.pixel_grid(logits.shape).numpy()  # type: ignore[call-overload]
        return _read(logits, places)

    while following:
        greys, forward = [view.grey(frame)], [logits]
        while following and len(greys) <= KEYFRAMES and not _has_strayed(logits, forward[-1]):
            (index, frame), following = following, next(frames, None)
            greys.append(view.grey(frame))
            forward.append(carried(forward[-1], *greys[-2:]))
            if index in prompts:
                break
        ahead = view.after(forward[-1])
        logits = _segment(segmenter, ahead, frame, [])
        if own := prompts.get(index):
            segmenter, ahead, logits = _correct(segmenter, ahead, logits, frame, own, whole)
        backward = [_read(logits, ahead.places(view.rays))]
        for at in range(len(greys) - 1, 1, -1):
            backward.insert(0, carried(backward[0], greys[at], greys[at - 1]))
        for at, (early, late) in enumerate(zip(forward[1:-1], backward[:-1], strict=True), 1):
            # Where one side has lost the object, the other alone must cover it.
            if early.max() > 0 and late.max() > 0:
                yield _outlines(view, early + (late - early) * at / len(backward))
            else:
                yield _outlines(view, late if late.max() > 0 else early)
        yield _outlines(view := ahead, logits)


def _begin(frame: Frame, prompts: Sequence[Prompt], whole: bool) -> tuple[Segmenter, _View, Logits]:
    """Find the object from its prompts. After clicks alone, look again in a view that suits its size."""
    boxed, given = any(prompt.box for prompt in prompts), _points([each for each in prompts if not each.erase])[0]
    view = _View.round(given, 0 if boxed else FIRST_REACH)
    logits = _segment(segmenter := Segmenter(whole), view, frame, prompts)
    if not boxed and (logits > 0).any():
        view = _View.round(torch.cat([view.rays[torch.from_numpy(logits > 0)], given]))
        logits = _segment(segmenter := Segmenter(whole), view, frame, prompts)
    return segmenter, view, logits


def _correct(
    segmenter: Segmenter, view: _View, logits: Logits, frame: Frame, prompts: Sequence[Prompt], whole: bool
) -> tuple[Segmenter, _View, Logits]:
    """Apply a frame's prompts to the mask that was tracked there. A click on the object only adds, and one off it only
    takes away. A box, or a click on an object that was lost, starts afresh.

    The model needs help here. Without its memory it outlines the clicks alone, such as one wheel of a car, and with
    its memory it all but ignores them. So it gets the clicks together with points from deep inside the tracked mask.
    """
    directions, labels = _points([prompt for prompt in prompts if prompt.point])
    places, on_object = view.places(directions), np.equal(labels, ON)
    in_view = (abs(places / FLOW_SIDE - 0.5) < 0.45).all(-1)
    is_lost = logits.max() <= 0
    if any(prompt.box for prompt in prompts) or (on_object & (is_lost | ~in_view)).any():
        return _begin(frame, prompts, whole)

    places, on_object = places[in_view], on_object[in_view]
    columns, rows = places.round().astype(int).T
    in_mask = logits[rows, columns] > 0
    adds, removes = (on_object & ~in_mask).any(), (in_mask & ~on_object).any()
    if not adds and not removes:
        return segmenter, view, logits

    points = np.concatenate([_anchors(logits > 0, places), places]) * (SIDE / FLOW_SIDE)
    found = _upsampled(Segmenter()(view.of(frame), points, [ON] * ANCHORS + np.where(on_object, ON, OFF).tolist()))
    if not removes:
        found = np.maximum(found, logits)
    if not adds:
        found = np.minimum(found, logits)
    # A new memory, since the old one would bring the mistake back in the next keyframe.
    return Segmenter.from_mask(view.of(frame), cv2.resize(found, (SIDE, SIDE)) > 0), view, found


def _anchors(mask: NDArray[np.bool_], clicks: NDArray[Any]) -> NDArray[Any]:
    """Points (ANCHORS, 2) deep inside a mask, as far as can be from the clicks (N, 2) and from each other."""
    depth = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3)
    candidates, chosen = np.argwhere(depth >= depth.max() / 2)[:, ::-1], clicks
    for _ in range(ANCHORS):
        distances = np.linalg.norm(candidates[:, None] - chosen, axis=-1).min(1)
        chosen = np.vstack([chosen, candidates[distances.argmax()]])
    return chosen[len(clicks) :]


def _points(prompts: Sequence[Prompt]) -> tuple[Tensor, list[int]]:
    """The directions (N, 3) of the last box's four corners and of the clicks, and the labels of the clicks."""
    corners = [prompt.box.directions() for prompt in prompts if prompt.box][-1:]
    clicks = [prompt for prompt in prompts if prompt.point]
    places = np.concatenate([np.zeros((0, 3)), *corners, *(direction([prompt.point]) for prompt in clicks)])
    return torch.from_numpy(places).float(), [OFF if prompt.erase else ON for prompt in clicks]


def _segment(segmenter: Segmenter, view: _View, frame: Frame, prompts: Sequence[Prompt]) -> Logits:
    directions, labels = _points(prompts)
    places = view.places(directions, SIDE)
    if len(places) > len(labels):
        places = np.concatenate([[places[:4].min(0), places[:4].max(0)], places[4:]])
        labels = [TOP_LEFT, BOTTOM_RIGHT, *labels]
    return _upsampled(segmenter(view.of(frame), places.clip(0, SIDE - 1), labels))


def _upsampled(logits: Logits) -> Logits:
    return cv2.resize(logits.clip(-8, 8), (FLOW_SIDE,) * 2)


def _read(logits: Logits, places: NDArray[Any]) -> Logits:
    return cv2.remap(logits, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT, borderValue=[-8])


def _has_strayed(start: Logits, now: Logits) -> bool:
    before, after = np.argwhere(start > 0), np.argwhere(now > 0)
    return bool(len(before) and len(after) and abs(before.mean(0) - after.mean(0)).max() > STRAYED * FLOW_SIDE)


def outlines_of(hole: Hole) -> list[list[float]]:
    """The outlines of a hole (H, W) that lies within about half of the sphere, as `follow` gives them."""
    if not hole.any():
        return []
    pixels = torch.from_numpy(hole)
    view = _View.round(sphere.pixel_directions(sphere.size_of(hole))[pixels])
    return _outlines(view, sphere.sample(pixels[None].float(), view.rays)[0].numpy() - 0.4)


def _outlines(view: _View, logits: Logits) -> list[list[float]]:
    """The largest parts, each as longitude, latitude, longitude and so on."""
    side = 4 * FLOW_SIDE  # a contour runs inside its pixels, so they should be small
    inside = (cv2.resize(logits, (side, side)) > 0).view(np.uint8)
    contours = sorted(cv2.findContours(inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], key=cv2.contourArea)
    corners = (cv2.approxPolyDP(contour, 2, True)[:, 0] for contour in contours[-MAX_PARTS:])
    places = (view.directions(torch.from_numpy(each).float(), side) for each in corners if len(each) >= 3)
    return [sphere.direction_to_lonlat(each).rad2deg().double().numpy().round(2).ravel().tolist() for each in places]
