data:
- /data/train.csv
label:
- y
weight: w
valid_fraction: 0.25
rounds: 6
tier: auto
device: cpu
checkpoint_every: 2
params:
  max_depth: 2
