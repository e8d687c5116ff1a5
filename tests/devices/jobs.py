"""Every job that takes a device, run on one: python jobs.py DEVICE FOLDER. It prints what it found, as JSON."""

import json
import sys
from pathlib import Path

import torch

import daovi_lab as dl
from daovi_lab import scenes, stereo, training
from daovi_lab.experiments.device_check import differences_from_cpu
from daovi_lab.tasks import make_task

device, folder = sys.argv[1], Path(sys.argv[2])
if device == "standin":
    import stand_in
found = {"differences": dict(differences_from_cpu(torch.device(device)))}
data = {"examples": 2, "validation_examples": 1, "frames": 8, "width": 64}
quick = {"data": data, "cache": folder / "cache", "precision": "float32", "workers": 0}


def losses(name, preset, **settings):
    log = dl.train(folder / name, preset, **quick | settings).log
    return [sum(record["loss"].values()) for record in log if "loss" in record]


for preset in ("ablation", "sttn", "tiny"):
    losses(f"{preset}-{device}", preset, steps=1, device=device, schedule="constant")  # so that it is resumed too
    found[preset] = [
        losses(f"{preset}-{on}", preset, steps=2, device=on, schedule="constant") for on in ("cpu", device)
    ]

tests = {"clips": 2, "frames": 4, "width": 64}
methods = {on: {"checkpoint": folder / "ablation-cpu", "device": on} for on in ("cpu", device)}
found["evaluate"] = [dl.evaluate({"it": method}, **tests).mean("it", "hole_psnr").mean for method in methods.values()]

stereo.write_rig(
    folder / "rig", [stereo.record(scenes.cluttered_scene(1, (), 0.5), stereo.make_rig(side=96), width=160)]
)
for method in ("sweep", "romnistereo", "omnimvs", "sweepnet"):
    dl.rig_depth(folder / "rig", folder / method, method=method, width=160, device=device)

if device == "standin":
    # The paper's preset in all but its widths, with a batch of four micro-batches.
    narrow = dl.nets.ARCHITECTURES["paper-mini"].model_dump(exclude={"residual", "local_frames", "reference_frames"})
    counts = []
    settings = training.choose("paper", **quick | {"data": data | {"frames": 16}}, model=narrow, device=device)
    settings = settings.model_copy(update={"steps": 3, "batch": 4, "at_once": 1, "discriminator_width": 2})
    training.train_with(folder / "paper", settings, make_task, lambda _: counts.append(len(stand_in.waits)))
    found["waits"] = stand_in.waits[counts[1] : counts[2]]
else:
    found["graph"] = [losses(f"graph-{on}", "ablation", steps=8, device=device, cuda_graph=on) for on in (False, True)]
print(json.dumps(found))
