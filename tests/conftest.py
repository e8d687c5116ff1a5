import pytest
import torch
from hypothesis import settings

from daovi_lab import scenes

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def walk():
    """A walk past a passer-by, with a tripod under the camera."""
    return scenes.film(scenes.make_scene(1, "walk", "forest", seconds=0.8), 16, 256, rate=20)
