data:
- /data/train.csv
label:
- y
weight: w
rounds: 6
tier: sampled
resample_fraction: 0.5
device: cpu
checkpoint_every: 2
params:
  max_depth: 2
