# The paper's Table 2, read in two ways: each module is deleted, or it is replaced by ProPainter's.
version: 2
preset: ablation  # `paper` is the paper's protocol; then also set `data: ODV360`
seeds: 3
reference: full
arms:
  without both: {gfcip: off, odafp: off}
  without GFCIP: {gfcip: off}
  without ODAFP: {odafp: off}
  Euclidean test: {geodesic: off}  # ProPainter's image propagation
  flat features: {depth: off, acdconv: off, guidance: off, sphere_padding: off}  # ProPainter's feature propagation
  full:
apart:
  Telea: {method: telea}
  GFCIP, no network: {method: gfcip, epsilon: 1.25}
  # The arms start from a plainer fill than the method gfcip has. An untrained residual network returns just that.
  GFCIP, smooth fill: {odafp: off, steps: 1, lr: 1e-12, model.residual: true}
