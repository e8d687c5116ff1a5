"""The docs, and the two ways to install."""

import re
import tomllib

import pytest
import typer.main
import yaml
from helpers import ROOT, pan, save_video
from PIL import Image

from daovi_lab import cli, media, sphere

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_conda_environment_asks_for_what_the_package_does():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    *conda, by_pip = yaml.safe_load((ROOT / "environment.yml").read_text(encoding="utf-8"))["dependencies"]
    named = {name.replace("matplotlib-base", "matplotlib") for name in [*conda, *by_pip["pip"]]}
    assert named == {*project["dependencies"], f"python{project['requires-python']}", "pip", "-e ."}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_in_the_docs_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_option_is_documented():
    text = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    parameters = [each for command in typer.main.get_command(cli.app).commands.values() for each in command.params]
    options = {name for each in parameters for name in each.opts if name.startswith("--")}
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
