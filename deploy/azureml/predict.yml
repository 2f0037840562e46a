$schema: https://azuremlschemas.azureedge.net/latest/commandComponent.schema.json
type: command
name: daskgbm_predict
display_name: Predict with daskgbm
description: Scores every row on all nodes of the step, and writes Parquet files in the input's order.
is_deterministic: false

inputs:
  run: {type: uri_folder, description: The output of the train component.}
  data: {type: uri_folder, description: Parquet or CSV files.}
  after: {type: uri_folder, optional: true, description: "Not read. The step waits for whichever step writes it."}
  options: {type: string, optional: true, description: "More flags of daskgbm predict, such as --keep id."}
  tls_key: {type: uri_file, optional: true, description: A PEM certificate and key. Without it there is no TLS.}
outputs:
  predictions: {type: uri_folder}

environment: azureml:daskgbm@latest
distribution:
  type: pytorch
  process_count_per_instance: 1
command: >-
  daskgbm node $[[--tls-key '${{inputs.tls_key}}']] --
  daskgbm predict '${{inputs.run}}' '${{inputs.data}}' --out '${{outputs.predictions}}' --overwrite
  $[[${{inputs.options}}]]
