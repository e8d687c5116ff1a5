"""Some depth models give distance and some its inverse. Near must come out near with each."""

from types import SimpleNamespace

import pytest
import torch

from daovi_lab import InputError, motion, sphere

transformers = pytest.importorskip("transformers")


class Oracle(torch.nn.Module):
    """In place of a network: it is right about a picture whose bright parts are twice as near as its dark ones."""

    def __init__(self, gives_distance):
        super().__init__()
        self.gives_distance = gives_distance

    def forward(self, pixel_values):
        grey = pixel_values.mean(1)
        inverse = 1 + (grey > (grey.max() + grey.min()) / 2).float()
        return SimpleNamespace(predicted_depth=1 / inverse if self.gives_distance else inverse)


@pytest.mark.parametrize(
    ("kind", "fields", "gives_distance"),
    [
        ("depth_anything", {}, False),
        ("depth_anything", {"depth_estimation_type": "metric"}, True),
        ("dpt", {}, False),
        ("zoedepth", {}, True),
        ("glpn", {}, True),
    ],
)
def test_near_is_near_with_each_known_kind(tmp_path, monkeypatch, kind, fields, gives_distance):
    transformers.AutoConfig.for_model(kind, **fields).save_pretrained(tmp_path)
    loader = transformers.AutoModelForDepthEstimation
    monkeypatch.setattr(loader, "from_pretrained", lambda *_, **__: Oracle(gives_distance))
    frame = sphere.cap((64, 128), 25, 0, 0).float().expand(3, -1, -1)
    inverse = motion.find_depth(tmp_path, None)(0, frame, None)
    size = sphere.size_of(inverse)
    ring = sphere.cap(size, 40, 0, 0) & ~sphere.cap(size, 32, 0, 0)
    assert inverse[sphere.cap(size, 15, 0, 0)].mean() > 1.5 * inverse[ring].mean()


@pytest.mark.parametrize(
    ("kind", "fields"), [("depth_pro", {}), ("dpt", {"backbone_config": {"model_type": "dinov2"}})]
)
def test_a_kind_whose_output_is_not_known_is_refused_by_name(tmp_path, kind, fields):
    transformers.AutoConfig.for_model(kind, **fields).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=f"a model of the kind {kind}"):
        motion.find_depth(tmp_path, None)
