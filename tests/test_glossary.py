import re
from pkgutil import resolve_name

from helpers import ROOT


def test_the_glossarys_names_exist():
    text = (ROOT / "docs" / "glossary.md").read_text(encoding="utf-8")
    names = set(re.findall(r"`([a-z]+(?:\.\w+)+)`", text))
    assert len(names) > 50
    for name in names:
        resolve_name(f"daovi_lab.{name}")
