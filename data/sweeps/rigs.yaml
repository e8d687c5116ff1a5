# The slides' comparison of methods for a fisheye rig, and their ablation. Each network sees the same 2,000 windows.
version: 2
notebook: stereo_experiment.ipynb
width: 320  # half the slides' width, with half our spheres, so that one core trains the table in two hours
steps: 1000
batch: 2  # with one window at a time, torch takes a far slower route through OmniMVS's 3-D convolutions
test_frames: 24
seeds: 3
reference: RomniStereo-4
arms:
  SweepNet: {preset: sweepnet, model: {spheres: 24}}
  OmniMVS-4: {preset: omnimvs, model: {spheres: 24}}
  RomniStereo-4: {model: {spheres: 24}}
  without grid embedding: {model: {spheres: 24, grid_embedding: off}}
  without adaptive weighting: {model: {spheres: 24, adaptive_weighting: off}}
  with 2 updates: {model: {spheres: 24, iterations: 2}}
  with 12 updates: {model: {spheres: 24, iterations: 12}}
  quick RomniStereo-8: {preset: romnistereo-quick, model: {spheres: 24}}
apart:
  plain sweep: {method: sweep}
