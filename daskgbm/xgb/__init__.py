"""What daskgbm knows about XGBoost: its parameters, objectives, metrics, collective and model format.

The driver checks parameters, labels and objectives with this package. The workers use the collective, the gradients
and the metrics. `metrics` explains how to add a metric.
"""
