test_data: test-set
steps: 2
data: {examples: 2, validation_examples: 1, frames: 6, width: 64}
model: {encoder_widths: [4, 4, 8, 8, 8, 8, 8, 8, 8], decoder_width: 4, offset_width: 4, depth_width: 4, transformer: off}
loss.adversarial: 0
seeds: 1
arms:
  trained: {lr: 1e-3}
apart:
  daovi: {method: daovi}
  telea: {method: telea}
