"""The cluster jobs that come before training or evaluation: opening data, surveying it and measuring the workers.

The driver starts each job and combines the results. The jobs themselves run on the workers.
"""
