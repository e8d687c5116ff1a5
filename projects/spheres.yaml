# Project 5: should a stereo network spend its time on more spheres, or on more updates?
version: 2
notebook: stereo_experiment.ipynb
preset: romnistereo-quick
steps: 500
seeds: 3
arms:
  48 spheres, 6 updates:
  24 spheres, 6 updates: {model: {spheres: 24}}
  48 spheres, 2 updates: {model: {iterations: 2}}
apart:
  plain sweep: {method: sweep}
