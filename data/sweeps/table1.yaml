# The paper's Table 1. The baselines are our own rewrites, as narrow as DAOVI.
# A rate that is tuned for one preset can stay with it: {network: sttn, with_preset: {ablation: {lr: 2e-3}}}.
version: 2
preset: ablation  # `paper` is the paper's protocol; then also set `data: ODV360`
seeds: 3
reference: DAOVI
arms:
  FuseFormer: {network: fuseformer}
  STTN: {network: sttn}
  ProPainter: {network: propainter}
  DAOVI:
apart:
  Telea: {method: telea}
  GFCIP, no network: {method: gfcip, epsilon: 1.25}
  blend: {method: blend}
