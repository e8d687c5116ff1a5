# The slides' comparison of methods for a fisheye rig, and their ablation. Each network sees the same 2,000 windows.
version: 2
notebook: stereo_experiment.ipynb
steps: 1000
batch: 2  # with one window at a time, torch takes a far slower route through OmniMVS's 3-D convolutions
seeds: 3
reference: RomniStereo-4
arms:
  SweepNet: {preset: sweepnet}
  OmniMVS-4: {preset: omnimvs}
  RomniStereo-4: {preset: romnistereo}
  without grid embedding: {model: {grid_embedding: off}}
  without adaptive weighting: {model: {adaptive_weighting: off}}
  with 2 updates: {model: {iterations: 2}}
  with 12 updates: {model: {iterations: 12}}
  quick RomniStereo-8: {preset: romnistereo-quick}
apart:
  plain sweep: {method: sweep}
  shipped: {method: romnistereo}
