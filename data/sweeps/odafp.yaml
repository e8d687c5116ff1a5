# The parts of ODAFP, taken out one by one. The paper has no such table.
version: 2
preset: ablation  # `paper` is the paper's protocol; then also set `data: ODV360`
seeds: 3
arms:
  full:
  without depth: {depth: off}
  without ACDConv: {acdconv: off}
  without guidance: {guidance: off}
  without sphere padding: {sphere_padding: off}  # in the whole network
  without ODAFP: {odafp: off}
apart:
  Telea: {method: telea}
  GFCIP, no network: {method: gfcip, epsilon: 1.25}
