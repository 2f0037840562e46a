$schema: https://azuremlschemas.azureedge.net/latest/environment.schema.json
name: daskgbm
description: daskgbm with XGBoost, dask-cuda, CuPy and cuDF.
build:
  path: ../..
  dockerfile_path: deploy/docker/Dockerfile
