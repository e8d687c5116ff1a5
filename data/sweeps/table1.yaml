# The paper's Table 1. The baselines are our own rewrites, as narrow as DAOVI.
# With the preset `ablation`, each baseline has the best of three learning rates for it. That is 4e-3 for all three.
version: 2
preset: ablation  # `paper` is the paper's protocol; then also set `data: ODV360`
seeds: 3
reference: DAOVI
arms:
  FuseFormer: {network: fuseformer, with_preset: {ablation: {lr: 4e-3}}}
  STTN: {network: sttn, with_preset: {ablation: {lr: 4e-3}}}
  ProPainter: {network: propainter, with_preset: {ablation: {lr: 4e-3}}}
  DAOVI:
apart:
  Telea: {method: telea}
  GFCIP, no network: {method: gfcip, epsilon: 1.25}
  blend: {method: blend}
