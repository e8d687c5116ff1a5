"""The docs, and the two ways to install."""

import re
import shlex
import shutil
import tomllib

import pytest
import rigging
import typer.main
import yaml
from helpers import ROOT, pan, save_frames, save_video
from PIL import Image

import daovi_lab as dl
from daovi_lab import cli, media, sphere, stereo

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_conda_environment_asks_for_what_the_package_does():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    *conda, by_pip = yaml.safe_load((ROOT / "environment.yml").read_text(encoding="utf-8"))["dependencies"]
    assert conda == [f"python{project['requires-python']}", "pip"] and by_pip == {"pip": ["-e ."]}
    assert project["requires-python"] == f">={(ROOT / '.python-version').read_text(encoding='utf-8').strip()}"


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_in_the_docs_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), (name, anchor)


def shown_commands(page):
    """The words after `daovi-lab`, in blocks and in running text."""
    text = page.read_text(encoding="utf-8")
    lines = re.findall(r"(?m)^daovi-lab (.*)", text) + re.findall(
        r"(?<!# )`daovi-lab (\w+ [^`\n]*-o [^`A-Z\n]*)`", text
    )
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("page", [page for page in PAGES if shown_commands(page)], ids=lambda path: path.name)
def test_the_commands_in_the_docs_run(page, tmp_path, monkeypatch):
    """On tiny stand-ins for the files that they name, and with the least budget that their options allow."""
    monkeypatch.chdir(tmp_path)
    for commands in (cli.course, cli.removal, cli.rigs):
        monkeypatch.setattr(commands, "tune_for_video", lambda: None)
    frames, hole = pan(16, 64), sphere.cap((32, 64), 15, 0, 0).numpy()
    for name in ("clips/a", "card/a", "my-clips/a", "my-clips/b", "ODV360/a", "ODV360/b", "real/a", "demo/before"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        save_video(frames, tmp_path / f"{name}.mp4")
    save_video(frames[:4], tmp_path / "tour.mp4", times=[0, 70_000, 71_000, 73_000])
    save_frames([hole] * 16, tmp_path / "demo" / "masks")
    Image.fromarray(hole).save("mask.png")
    shutil.copy(ROOT / "data" / "masks" / "every-shape.json", "rig.json")
    sweep = re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / "experiments.md").read_text("utf-8"), re.DOTALL)[1]
    (tmp_path / "mine.yaml").write_text(sweep)
    if "my-rig" in page.read_text(encoding="utf-8"):
        stereo.write_rig("my-rig", [rigging.room(480)])
        (rigging.write(tmp_path / "OmniThings", "omnimvs") / "omnidepth_gt_640").mkdir()
        Image.fromarray(rigging.room().truth.numpy()).save("OmniThings/omnidepth_gt_640/00000.tiff")
    tiny = ["steps=1", "batch=1", "data.examples=1", "data.validation_examples=1", "data.width=160"]
    tiny += [] if page.name == "rigs.md" else ["data.frames=4"]  # a rig's examples are single captures
    least = {
        "train": [f"--set={setting}" for setting in tiny],
        "sweep": ["--dry-run"],
        "depth": ["--depth-width=160", "--width=160", "--band=20"],
        "evaluate": ["--clips=2", "--frames=3", "--width=64", "--overwrite"],
        "inpaint": ["--overwrite"],
    }
    command = typer.main.get_command(cli.app)
    for words in shown_commands(page):
        # These need a browser, minutes, published weights, another tool or machine, and have tests of their own.
        elsewhere = {"--i3d", "--outputs"} & set(words) or any(re.search(r"^cluster|\.pth$", word) for word in words)
        elsewhere = elsewhere or page.name in ("plug-ins.md", "clusters.md")
        if words[0] in ("demo", "book") or words == ["lab"] or elsewhere:
            command.commands[words[0]].make_context(words[0], words[1:])
        else:
            assert not command.main(words + least.get(words[0], []), standalone_mode=False), words


def test_every_public_name_is_documented():
    text = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    assert [name for name in dl.__all__ if not re.search(rf"`{name}[`(]", text)] == []


def test_every_option_is_documented():
    text = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    parameters = [each for command in typer.main.get_command(cli.app).commands.values() for each in command.params]
    options = {name for each in parameters for name in (*each.opts, *each.secondary_opts) if name.startswith("--")}
    assert options == set(re.findall(r"(?<![\w-])--[a-z][a-z3-]*", text))


def test_the_python_in_the_docs_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_video(pan(4), tmp_path / "tour.mp4")
    Image.fromarray(sphere.cap((64, 128), 10, 0, 0).numpy()).save("mask.png")
    for page in PAGES:
        names = {}
        for block in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
            exec(block, names)
            for written in tmp_path.glob("clean.mp4"):
                written.replace("written.mp4")
    assert media.open_footage(tmp_path / "written.mp4").count == 4
