# Project 4: what does a sharper fill cost in PSNR?
version: 2
preset: ablation
steps: 1000
seeds: 3
odafp: off  # for speed
arms:
  error alone:
  with detail: {loss.detail: 8}
  adversarial: {loss.adversarial: 0.01}
apart:
  GFCIP, no network: {method: gfcip, epsilon: 0.95}
