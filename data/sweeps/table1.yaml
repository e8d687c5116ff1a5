# The paper's Table 1. The baselines are our own rewrites.
version: 1
preset: ablation  # `paper` is the paper's protocol; then also set `data: ODV360`
seeds: 3
reference: DAOVI
arms:
  FuseFormer: {network: fuseformer}
  STTN: {network: sttn}
  ProPainter: {network: propainter}
  DAOVI:
apart:
  propagate: {method: propagate}
  shipped daovi: {method: daovi}
