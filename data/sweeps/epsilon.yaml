# The geodesic test at several thresholds, against ProPainter's test in pixels. The paper's is 0.4°.
version: 1
preset: ablation  # `paper` is the paper's protocol; then also set `data: ODV360`
# Image propagation alone. Delete these two lines to train a network for each arm.
method: gfcip
seeds: 1
arms:
  Euclidean: {geodesic: off}
  geodesic 0.1°: {epsilon: 0.1}
  geodesic 0.2°: {epsilon: 0.2}
  geodesic 0.4°: {epsilon: 0.4}
  geodesic 0.95°: {epsilon: 0.95}
  geodesic 2°: {epsilon: 2}
