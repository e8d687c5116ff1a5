"""The geometry of a training step, as a GPU meets it. The meta device computes nothing, and has no values to read."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from daovi_lab import motion, sphere
from daovi_lab.motion import lucas_kanade
from daovi_lab.sphere import _shortcuts

STEPS = {
    "sample": lambda x: sphere.sample(x, x[:, :, :4, :4].movedim(1, -1), "bicubic"),
    "average": lambda x: sphere.resize(x, (x.shape[-2] // 2, x.shape[-1] // 2)),
    "double": lambda x: sphere.resize(x, (2 * x.shape[-2], 2 * x.shape[-1])),
    "resize": lambda x: sphere.resize(x, (37, 75)),
    "pad": lambda x: sphere.pad(x[:, :2], 3, pixel_flow=True),
    "fill_smoothly": lambda x: sphere.fill_smoothly(x, x[:, :1] > 0),
    "soften": lambda x: sphere.soften(x, 2, where=x > 0),
    "grids": lambda x: x[..., :2].movedim(1, -1).sum() * sphere.pixel_grid((4, 8), x.device),
    "area_weights": lambda x: x * sphere.area_weights(x.shape[-2], x.device),
    "warp": lambda x: motion.warp(x, x, "nearest"),
    "to_pixels": motion.to_pixels,
    "geodesic_error": lambda x: motion.geodesic_error(x, x),
    "euclidean_consistent": lambda x: motion.euclidean_consistent(x, x),
    "pixel_error": lambda x: motion.pixel_error(x, x),
    "solve": lambda x: lucas_kanade.solve(lucas_kanade.with_prior(x.repeat(1, 3, 1, 1), 9.0)),
}


class NoTensorOnTheHost(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        answer = operation(*args, **kwargs or {})
        assert all(each.is_meta for each in tree_leaves((args, answer)) if torch.is_tensor(each)), operation
        return answer


@pytest.mark.parametrize("size", [(16, 32), (1024, 2048)])
@pytest.mark.parametrize("name", STEPS)
def test_a_second_call_neither_copies_from_the_host_nor_waits_for_it(name, size, monkeypatch):
    """A CUDA graph can hold neither."""
    batch = torch.empty(2, 3, *size, device="meta")
    STEPS[name](batch)
    for owner, maker in ((torch, "tensor"), (torch, "as_tensor"), (torch.Tensor, "new_tensor")):
        monkeypatch.setattr(owner, maker, lambda *_, **__: pytest.fail("a constant is sent to the device"))
    with NoTensorOnTheHost():
        assert STEPS[name](batch).is_meta


@pytest.mark.parametrize("name", [name for name in STEPS if name != "grids"])
def test_a_batch_gives_what_its_pictures_give_alone(name):
    batch = torch.rand(2, 3, 16, 32) / 4 + torch.tensor([0.5, -0.1]).view(2, 1, 1, 1)
    alone = torch.cat([STEPS[name](picture[None]) for picture in batch])
    torch.testing.assert_close(STEPS[name](batch), alone, atol=1e-4, rtol=1e-3)


def test_the_cpu_shortcuts_equal_torchs_own_functions():
    planes = torch.rand(1, 2, 12, 18)
    torch.testing.assert_close(_shortcuts.average_blocks(planes, 2, 3), torch.nn.functional.avg_pool2d(planes, (2, 3)))
    doubled = torch.nn.functional.interpolate(planes, scale_factor=2, mode="bilinear")
    torch.testing.assert_close(_shortcuts.upsample_padded(planes, 2, 2), doubled[..., 2:-2, 2:-2])
    with_gradients = planes.clone().requires_grad_()  # which takes torch's own way
    torch.testing.assert_close(_shortcuts.blur_padded(planes), _shortcuts.blur_padded(with_gradients))
    torch.testing.assert_close(
        _shortcuts.upsample_padded(planes, 3, 4), _shortcuts.upsample_padded(with_gradients, 3, 4), atol=1e-4, rtol=0
    )
    assert torch.equal(_shortcuts.as_float(planes > 0.5), (planes > 0.5).float())
    assert torch.equal(_shortcuts.interleave(*planes[0]), torch.stack([*planes[0]], -1))


def test_writing_to_a_grid_does_not_change_the_next_one():
    for make in (sphere.pixel_directions, sphere.pixel_grid, lambda size: sphere.tangents(size)[0]):
        expected = make((8, 16)).clone()
        make((8, 16)).add_(1)
        assert torch.equal(make((8, 16)), expected)
