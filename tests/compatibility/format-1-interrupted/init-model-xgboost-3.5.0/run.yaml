data:
- /data/train.csv
label:
- y
weight: w
init_model: /data/earlier.ubj
rounds: 6
tier: auto
device: cpu
checkpoint_every: 2
params:
  objective: reg:squarederror
  max_depth: 2
