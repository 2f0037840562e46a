"""Showing a run to people: the progress bar, the time of each stage, the HTML report and MLflow.

This code runs on the driver. Most of it consists of listeners to the events of `daskgbm.events`.
"""
