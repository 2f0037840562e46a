$schema: https://azuremlschemas.azureedge.net/latest/pipelineJob.schema.json
type: pipeline
display_name: daskgbm on three nodes
experiment_name: daskgbm

settings:
  default_compute: azureml:gpu-cluster

inputs:
  train: {type: uri_folder, mode: ro_mount, path: "azureml://datastores/workspaceblobstore/paths/data/train/"}
  valid: {type: uri_folder, mode: ro_mount, path: "azureml://datastores/workspaceblobstore/paths/data/valid/"}
  params: {type: uri_file, mode: download, path: ./params.yml}
  tls_key: {type: uri_file, mode: download, path: "azureml://datastores/workspaceblobstore/paths/secrets/daskgbm.pem"}
  label: label
  rounds: 500
outputs:
  # A resubmitted job can resume only if this path stays the same.
  run: {type: uri_folder, mode: rw_mount, path: "azureml://datastores/workspaceblobstore/paths/runs/first/"}
  metrics: {type: uri_folder, mode: rw_mount}
  predictions: {type: uri_folder, mode: rw_mount}

jobs:
  quantize:
    type: command
    component: ./quantize.yml
    compute: azureml:cpu-cluster
    inputs:
      data: ${{parent.inputs.train}}
      valid: ${{parent.inputs.valid}}
      label: ${{parent.inputs.label}}
      params: ${{parent.inputs.params}}
      tls_key: ${{parent.inputs.tls_key}}
    outputs:
      quantized: {type: uri_folder, mode: rw_mount}
    # The resources and variables must be set on the step. In a component, Azure ML silently ignores them.
    # Mounts on different nodes are slow to see each other's files, so one node writes the whole dataset.
    resources:
      instance_count: 1
      shm_size: 4g
    environment_variables: &mounts
      # The mount's own disk cache has no limit, and would compete with the scratch files.
      DATASET_MOUNT_BLOCK_BASED_CACHE_ENABLED: "true"
      DATASET_MOUNT_BLOCK_FILE_CACHE_ENABLED: "false"
  train:
    type: command
    component: ./train.yml
    inputs:
      # The quantized dataset has the label and the eval set.
      data: ${{parent.jobs.quantize.outputs.quantized}}
      params: ${{parent.inputs.params}}
      rounds: ${{parent.inputs.rounds}}
      early_stopping_rounds: 20
      tls_key: ${{parent.inputs.tls_key}}
    outputs:
      run: ${{parent.outputs.run}}
    resources:
      instance_count: 3
      shm_size: 4g
    environment_variables: *mounts
  evaluate:
    type: command
    component: ./evaluate.yml
    inputs:
      run: ${{parent.jobs.train.outputs.run}}
      data: ${{parent.inputs.valid}}
      tls_key: ${{parent.inputs.tls_key}}
    outputs:
      metrics: ${{parent.outputs.metrics}}
    resources:
      instance_count: 1
      shm_size: 4g
    environment_variables: *mounts
  predict:
    type: command
    component: ./predict.yml
    inputs:
      run: ${{parent.jobs.train.outputs.run}}
      data: ${{parent.inputs.valid}}
      after: ${{parent.jobs.evaluate.outputs.metrics}}
      tls_key: ${{parent.inputs.tls_key}}
    outputs:
      predictions: ${{parent.outputs.predictions}}
    # Mounts on different nodes are slow to see each other's files, so one node writes all predictions.
    resources:
      instance_count: 1
      shm_size: 4g
    environment_variables: *mounts
