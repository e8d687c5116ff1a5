"""Add the outline stage to a trained RomniStereo, whose other weights stay as they are.

    python scripts/train_outlines.py CHECKPOINT PANORAMAS OUTPUT.safetensors

`daovi-lab train --set model.outlines=true` trains both together. This is far quicker, since it runs RomniStereo
only once on each window, and then trains on small crops round the outlines that were wrong.
"""

import sys
import tempfile
from pathlib import Path
from random import Random

import torch
from torch import Tensor, nn

from daovi_lab import nets
from daovi_lab.nets.checkpoints import read_tensors, write_tensors
from daovi_lab.nets.stereo.outlines import OutlineRefiner, candidates_and_cues
from daovi_lab.sphere import Sweep
from daovi_lab.tasks import make_task
from daovi_lab.training import choose
from daovi_lab.training.batches import ProcessGroup
from daovi_lab.training.loop import prepare_data
from daovi_lab.training.muon import Muon
from daovi_lab.training.run_folder import RunFolder
from daovi_lab.training.step import learning_rate

SCENES, WINDOWS = 80, 640
STEPS, BATCH, CROP, RATE = 8000, 12, 36, 6e-3
RIM = 3  # columns of a crop that are not scored, as its convolutions wrap


@torch.no_grad()
def gather_windows(network: nn.Module, panoramas: str) -> Tensor:
    """(N, 4 + CUES, h, w): the truth, the candidates and the cues, in scenes that the network has not seen."""
    data = {"panoramas": panoramas, "examples": SCENES, "validation_examples": 1, "seed": 1}
    settings, random, windows = choose("romnistereo-quick", data=data), Random(0), []
    task = make_task(settings)
    with tempfile.TemporaryDirectory() as scratch:
        examples, _ = prepare_data(task, RunFolder(Path(scratch), settings), ProcessGroup())
        for index in range(WINDOWS):
            views, sweep, truth = task.draw(examples[index % SCENES], random)
            given = views[None], Sweep(*(part[None] for part in sweep))
            candidates, cues = candidates_and_cues(network(*given), *given)
            windows.append(torch.cat([truth[None], candidates[0], cues[0]]).half())
    return torch.stack(windows)


def crop_places(windows: Tensor) -> Tensor:
    """The window, top and left (STEPS, BATCH, 3) of crops round pixels that another candidate would correct."""
    errors = (windows[:, 1:4].float() - windows[:, :1]).abs().nan_to_num()
    least = errors.amin(1)
    gain = errors[:, 0] - least
    chances = gain.clamp_max(0.2) * (gain > 0.03) * (least < 0.06)
    pixels = torch.multinomial(chances.flatten(), STEPS * BATCH, replacement=True).view(STEPS, BATCH)
    which, y, x = torch.unravel_index(pixels, chances.shape)
    height, width = chances.shape[1:]
    return torch.stack([which, (y - CROP // 2).clamp(0, height - CROP), (x - CROP // 2).clamp(0, width - CROP)], -1)


def train(windows: Tensor) -> OutlineRefiner:
    torch.manual_seed(0)
    refiner, schedule = OutlineRefiner(), choose("romnistereo-quick", learning_rate=RATE)
    optimiser = Muon(refiner.parameters(), RATE, (0.9, 0.99))
    for step, places in enumerate(crop_places(windows).tolist()):
        batch = torch.stack([windows[which, :, y : y + CROP, x : x + CROP] for which, y, x in places]).float()
        batch[::2] = batch[::2].flip(2)
        batch[:, 0, :, :RIM] = batch[:, 0, :, -RIM:] = torch.nan
        optimiser.param_groups[0]["lr"] = learning_rate(schedule, step / STEPS)
        optimiser.zero_grad()
        (100 * refiner.loss(batch[:, 1:4], batch[:, 4:], batch[:, 0])).backward()
        nn.utils.clip_grad_norm_(refiner.parameters(), 1)
        optimiser.step()
    return refiner


def save(refiner: OutlineRefiner, checkpoint: Path, output: Path) -> None:
    weights, notes = read_tensors(checkpoint)
    architecture = notes["architecture"] | {"outlines": True}
    write_tensors(output, weights | refiner.state_dict(prefix="outlines."), {"architecture": architecture})


if __name__ == "__main__":
    checkpoint, panoramas, output = sys.argv[1:]
    save(train(gather_windows(nets.load_network(checkpoint), panoramas)), Path(checkpoint), Path(output))
