# The two networks for a pair of flat pictures, before and after training.
version: 2
notebook: stereo_experiment.ipynb
steps: 2000
examples: 300
seeds: 3
arms:
  RAFT: {preset: raft}
  RAFT-Stereo: {preset: raft-stereo}
