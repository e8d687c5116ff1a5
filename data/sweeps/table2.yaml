# The paper's Table 2.
version: 1
preset: ablation  # `paper` is the paper's protocol; then also set `data: ODV360`
seeds: 3
reference: full
arms:
  without GFCIP: {gfcip: off}
  without ODAFP: {odafp: off}
  full:
apart:
  propagate: {method: propagate}
  shipped daovi: {method: daovi}
