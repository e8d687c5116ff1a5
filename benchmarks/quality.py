"""Score invented floors, tracking and the shipped DAOVI's modules on your own files. It needs the extra `hub`.

python benchmarks/quality.py floors PANORAMA...
python benchmarks/quality.py tracking CLIP MASKS
python benchmarks/quality.py modules FOLDER_OF_CLIPS
"""

import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from transformers import AutoModel

from daovi_lab import Recipe, evaluate, inpaint, masks, media, nets, sphere
from daovi_lab.experiments import Interval


def looking_down(image: Tensor) -> Tensor:
    return sphere.to_perspective(image, (224, 224), 60, 0, -90, mode="bicubic").clamp(0, 1)


def edges(view: Tensor, where: Tensor) -> float:
    grey = view.mean(0).numpy()
    return np.hypot(cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1))[where].mean()


@torch.no_grad()
def floors(*panoramas: Path) -> None:
    """Hide a 25° cap. Give the detail over the truth's, and the likeness to it of DINOv2's class token."""
    dino, rows = AutoModel.from_pretrained("facebook/dinov2-small").eval(), []
    for path in panoramas:
        ours, telea = inpaint(path, nadir=25), inpaint(path, nadir=25, method="telea")
        views = torch.stack([looking_down(media.to_tensor(each[0])) for each in (ours.before, ours.after, telea.after)])
        inside = looking_down(torch.tensor(ours.holes).float())[0] > 0.99
        truth, *fills = dino(pixel_values=media.standardised(views)).last_hidden_state[:, 0]
        rows.append(
            [edges(views[1], inside) / edges(views[0], inside), *torch.cosine_similarity(truth, torch.stack(fills))]
        )
        print(path.name, "detail {:.2f}, likeness {:.2f}, Telea's {:.2f}".format(*rows[-1]))
    print("mean detail {:.2f}, likeness {:.2f}, Telea's {:.2f}".format(*np.mean(rows, 0)))
    print(f"nearer than Telea on {sum(row[1] > row[2] for row in rows)} of {len(rows)}")


def tracking(clip: Path, true_masks: Path) -> None:
    """Box the first frame's mask, follow it, and give the mean IoU."""
    footage = media.open_footage(clip)
    truth = list(masks.holes_of(footage, true_masks, None, 0))
    rays = sphere.pixel_directions(footage.size)[torch.tensor(truth[0])]
    centre = rays.mean(0)
    for _ in range(5):
        place = sphere.direction_to_lonlat(centre).rad2deg().tolist()
        axes = sphere.rotation_matrix(*place)
        seen = sphere.turn(rays, axes.mT)
        low, high = torch.atan2(seen[:, :2], seen[:, 2:]).aminmax(dim=0)
        centre = axes @ torch.cat([((low + high) / 2).tan(), torch.ones(1)])
    box = dict(zip(("width", "height"), (high - low).rad2deg().tolist(), strict=True), centre=place)
    began = time.perf_counter()
    recipe = masks.tracked(Recipe.parse({"grow": 0, "regions": [{"prompts": [{"box": box}]}]}), footage)
    seconds, holes = time.perf_counter() - began, recipe.holes(footage.size, range(footage.count))
    overlap = np.mean([(a & b).sum() / max((a | b).sum(), 1) for a, b in zip(holes, truth, strict=True)])
    print(f"{clip.name}: IoU {overlap:.2f}, {seconds / footage.count:.2f} s a frame with the model's loading")


def modules(folder: Path) -> None:
    """The shipped DAOVI with GFCIP and ODAFP each on and off, not retrained, on 12 frames of each clip."""
    switched = {
        "ODAFP alone": {"gfcip": False},
        "neither": {"gfcip": False, "odafp": False},
        "both": {},
        "GFCIP alone": {"odafp": False},
    }
    methods = {name: {"method": name} for name in ("gfcip", "telea")}
    with tempfile.TemporaryDirectory() as scratch:
        for name, switches in switched.items():
            network = nets.load_inpainter(**switches)
            nets.save_network(network, network.design, Path(scratch, name))
            methods[name] = {"checkpoint": Path(scratch, name)}
        scores = evaluate(methods, data=folder, frames=12, width=304).scores
    psnr = {name: np.array([clip.figures["hole_psnr"] for clip in clips.values()]) for name, clips in scores.items()}
    for name, values in psnr.items():
        print(f"{name}: {values.mean():.2f} dB")
    for first, second in (
        ("ODAFP alone", "neither"),
        ("ODAFP alone", "telea"),
        ("both", "GFCIP alone"),
        ("both", "gfcip"),
    ):
        print(f"{first} minus {second}: {Interval.of(psnr[first] - psnr[second]):+.2f} dB")


if __name__ == "__main__":
    cases = {"floors": floors, "tracking": tracking, "modules": modules}
    if len(sys.argv) < 3 or sys.argv[1] not in cases:
        sys.exit(__doc__)
    cases[sys.argv[1]](*map(Path, sys.argv[2:]))
