# Project 1: a better test of the flow. Nothing is trained.
version: 2
preset: ablation
seeds: 1
test_width: 304
arms:
  geodesic 0.4°: {method: gfcip, epsilon: 0.4}
  geodesic 1.6°: {method: gfcip, epsilon: 1.6}
  no test: {method: gfcip, epsilon: 180}
  my test: {method: "consistency.py:fill"}
