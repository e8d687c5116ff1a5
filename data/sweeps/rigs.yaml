# The slides' comparison of methods for a fisheye rig. Each network sees the same 500 windows.
version: 2
notebook: stereo_experiment.ipynb
steps: 500
precision: bfloat16
seeds: 2
reference: RomniStereo-4
arms:
  SweepNet: {preset: sweepnet}
  OmniMVS-4: {preset: omnimvs}
  RomniStereo-4: {preset: romnistereo}
  without grid embedding: {model: {grid_embedding: off}}
  without adaptive weighting: {model: {adaptive_weighting: off}}
  quick RomniStereo-8: {preset: romnistereo-quick}
apart:
  plain sweep: {method: sweep}
  shipped: {method: romnistereo}
