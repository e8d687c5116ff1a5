"""Plumbing that every part of the package shares: errors, settings, output files, threads and notebooks."""
