# What needs no network at all, on the tests of the trained tables. Every trained arm should beat these.
version: 2
preset: ablation
seeds: 1
arms:
  gfcip: {method: gfcip, epsilon: 0.95}
  telea: {method: telea}
