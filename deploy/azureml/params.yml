objective: binary:logistic
eval_metric: auc
max_depth: 8
eta: 0.1
device: cuda
