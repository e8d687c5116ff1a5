# Project 2: must the distortion guidance be learned? GFCIP is off, so that ODAFP has work to do.
version: 2
preset: ablation
steps: 1000
seeds: 3
gfcip: off
arms:
  no guidance: {guidance: off}
  learned:
  1 / cos: {part.guidance: guidance.py:Secant}
