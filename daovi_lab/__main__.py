"""`python -m daovi_lab` is the `daovi-lab` command."""

from .cli import script

script()
