"""SAM 2.1, on a stream of flat views of one object."""

from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from .._support.errors import InputError, missing_extra
from ..media import Frame, standardised, to_tensor

MODEL = "facebook/sam2.1-hiera-tiny"
SIDE = 512  # half the model's own: a quarter of the work, and a view is filled by its object anyway
OFF, ON, TOP_LEFT, BOTTOM_RIGHT = range(4)  # what a point says
_MEMORY = 16  # views that the model still consults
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
    return Sam2VideoModel.from_pretrained(folder, config=config).eval()


class Segmenter:
    """Remembers how its object looked in the views so far."""

    def __init__(self) -> None:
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
        found = self._model(session, frame_idx=index, frame=standardised(to_tensor(view)))
        self._views += 1
        session.processed_frames[index] = torch.empty(0)  # only their number matters from here on
        session.output_dict_per_obj[0]["non_cond_frame_outputs"].pop(index - _MEMORY, None)
        return found.pred_masks[0, 0].float().numpy()
