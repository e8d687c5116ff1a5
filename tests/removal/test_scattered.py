"""The quick ways to read scattered pixels give what the plain ones do."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from daovi_lab import sphere
from daovi_lab.removal.scattered import Lookup, Scattered, as_table, indices_of, sample_frames

SIZE = (24, 48)
POLES_AND_SEAM = torch.tensor([[0, 1, 0], [0, -1, 0], [0, 0, -1], [1e-6, 0, -1], [-1e-6, 0, -1.0]])


def directions(count, seed):
    anywhere = torch.randn(count, 3, generator=torch.Generator().manual_seed(seed))
    return torch.cat([POLES_AND_SEAM, anywhere])


@given(st.integers(1, 5), st.sampled_from(["bilinear", "bicubic"]), st.integers(0, 99))
def test_each_point_is_read_in_its_own_frame_even_over_a_pole(count, mode, seed):
    random = torch.Generator().manual_seed(seed)
    frames, points = torch.rand(2, count, *SIZE, generator=random), directions(200, seed)
    which = torch.randint(count, (len(points),), generator=random)
    in_every_frame = sphere.sample(frames.transpose(0, 1), points[None], mode)
    read = sample_frames(frames, which, sphere.direction_to_lonlat(points), mode)
    torch.testing.assert_close(read, in_every_frame[which, :, torch.arange(len(points))].T, atol=1e-4, rtol=0)


@pytest.mark.parametrize("count", [1, 70_000])
def test_a_lookup_is_within_a_hundredth_of_a_degree(count):
    rays = sphere.pixel_directions(SIZE).movedim(-1, 0)
    field, points = torch.cat([rays, rays[:1]]), directions(count, 0)
    lookup = Lookup(torch.nn.functional.pad(points, (0, 1), value=7))
    expected = sphere.sample(field, points)
    torch.testing.assert_close(lookup.read(as_table(field)).T, expected, atol=3e-4, rtol=0)
    torch.testing.assert_close(lookup.read(as_table(field[:1]), every=3), expected[0, ::3], atol=3e-4, rtol=0)


@given(st.integers(0, 99), st.floats(0, 1))
def test_scattered_pixels_are_read_and_written_as_a_mask_would_be(seed, share):
    random = torch.Generator().manual_seed(seed)
    field, mask = torch.rand(3, 2, 4, 8, generator=random), torch.rand(2, 4, 8, generator=random) < share
    pixels, before = Scattered(indices_of(mask)), field.clone()
    assert torch.equal(pixels.read(field), field[:, mask])
    assert torch.equal(pixels.written(-field[:, mask], field), torch.where(mask, -field, field))
    assert torch.equal(field, before)
