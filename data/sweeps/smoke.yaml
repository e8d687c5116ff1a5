# Does everything work? Two arms, two seeds, and far too little training to mean anything.
version: 2
preset: ablation
steps: 8
data.examples: 2
data.validation_examples: 1
data.frames: 8
data.width: 64
test_clips: 3
seeds: 2
arms:
  full:
  without ODAFP: {odafp: off}
apart:
  propagate: {method: propagate}
