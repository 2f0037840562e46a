$schema: https://azuremlschemas.azureedge.net/latest/commandComponent.schema.json
type: command
name: daskgbm_quantize
display_name: Quantize data with daskgbm
description: Bins the data on CPUs, so that the GPUs of a training step neither survey nor decode it.

inputs:
  data: {type: uri_folder, description: Parquet or CSV files.}
  label: {type: string, description: The column to predict. It cannot contain an apostrophe.}
  valid: {type: uri_folder, optional: true}
  params: {type: uri_file, optional: true, description: "The training step's file, for its data options and max_bin."}
  options: {type: string, optional: true, description: "More flags of daskgbm quantize, in shell syntax."}
  tls_key: {type: uri_file, optional: true, description: A PEM certificate and key. Without it there is no TLS.}
outputs:
  quantized: {type: uri_folder}

environment: azureml:daskgbm@latest
distribution:
  type: pytorch
  process_count_per_instance: 1
command: >-
  daskgbm node --device cpu $[[--tls-key '${{inputs.tls_key}}']] --
  daskgbm quantize '${{inputs.data}}' --label='${{inputs.label}}' --out '${{outputs.quantized}}'
  $[[--valid '${{inputs.valid}}']]
  $[[--config '${{inputs.params}}']]
  $[[${{inputs.options}}]]
