"""What daskgbm knows about XGBoost: its parameters, objectives, metrics, collective and model format."""
