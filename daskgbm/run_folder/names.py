"""The names of the files in a run folder. They are part of its stored format."""

MODEL = "model.ubj"
RECORD = "run.json"
REPORT = "report.html"
CHECKPOINTS = "checkpoints"
#: This is not called config.yaml, because users often keep a file of that name in the same folder.
RUN_YAML = "run.yaml"
#: The member of a checkpoint archive that holds the history, the arguments and the plan.
STATE = "state.json"
