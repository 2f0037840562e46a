"""Writing quantized datasets, whose format `daskgbm.quantized` defines.

On the driver, `run` surveys the data and directs the workers, and `output` keeps the folder's manifest. On the workers,
`rows` encodes the splits and writes their files.
"""
