"""Plumbing that every part of the package shares: errors, settings, output files, threads and notebooks."""

__version__ = "0.3.0.dev0"
