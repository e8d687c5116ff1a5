# The paper's Table 1. The baselines are our own rewrites, as narrow as DAOVI.
version: 2
preset: ablation  # `paper` is the paper's protocol; then also set `data: ODV360`, and delete the rates
seeds: 3
reference: DAOVI
arms:
  FuseFormer: {network: fuseformer, lr: 4e-3}
  STTN: {network: sttn, lr: 4e-3}
  ProPainter: {network: propainter, lr: 4e-3}
  DAOVI:
apart:
  Telea: {method: telea}
  GFCIP, no network: {method: gfcip, epsilon: 0.95}
  blend: {method: blend}
