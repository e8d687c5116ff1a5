# The consistency test in image propagation alone, with no network. The paper's is geodesic, with ε = 0.4°.
# A test in pixels with the same ε is the same test on the equator, so the two differ only by latitude.
version: 2
preset: ablation  # `paper` is the paper's protocol; then also set `data: ODV360`
method: gfcip
seeds: 1
test_width: 304
reference: geodesic 0.4°
arms:
  geodesic 0.4°: {epsilon: 0.4}
  pixels 0.4°: {epsilon: 0.4, consistency: pixels}
  geodesic 0.84°: {epsilon: 0.84}  # ProPainter's least threshold, √0.5 pixel, at this width
  Euclidean: {geodesic: off}  # ProPainter's test
  no test: {epsilon: 180}
apart:
  Telea: {method: telea}
