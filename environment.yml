# conda env create -f environment.yml
# conda-forge's dask-cuda is years old, so all but Python comes from PyPI.
# For GPUs, change "." to ".[cuda13]" or ".[cuda12]".
name: daskgbm
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      - "."
