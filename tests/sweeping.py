"""A notebook that does next to nothing, for testing what goes on round it."""

import json
import time

import nbformat
import psutil

PARAMETERS = """seed = 0
lr: float = 1
depth = True
label = "plain"
extra = None
trouble = ""
output = ""
"""
WORK = """import os, pathlib, time
import daovi_lab as dl

try:
    with open("started.txt", "a") as log:
        print(output, os.getpid(), file=log)
    if trouble == "raise":
        raise ValueError("the loss is\\nnot finite")
    if trouble == "crash":
        os._exit(1)
    while trouble == "hang" and not pathlib.Path("go on").exists():
        time.sleep(0.05)
except KeyboardInterrupt:
    time.sleep(0.3)
    pathlib.Path("saved").touch()
    raise
dl.record({clip: {"score": hard + depth + seed * lr} for clip, hard in [("a", 0), ("b", 5), ("c", 9)]}, "set")
"""


def write_notebook(path, parameters=PARAMETERS, work=WORK):
    cells = [nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]}), nbformat.v4.new_code_cell(work)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)


def write_sweep(folder, text):
    if not (folder / "toy.ipynb").exists():
        write_notebook(folder / "toy.ipynb")
    (folder / "sweep.yaml").write_text(f"notebook: toy.ipynb\n{text}", encoding="utf-8")
    return folder / "sweep.yaml"


def started(folder):
    """The arm's folder and the kernel's process of each run that has begun."""
    log = folder / "started.txt"
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [(line.split("/")[-2], int(line.split()[-1])) for line in lines]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return answer


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def read_json(path):
    return json.loads(path.read_bytes())
