# Project 3: do GFCIP and ODAFP replace each other, and does that change with more training?
version: 2
preset: ablation
seeds: 3
grid:
  steps: [250, 1000]
arms:
  neither: {gfcip: off, odafp: off}
  GFCIP: {odafp: off}
  ODAFP: {gfcip: off}
  both:
