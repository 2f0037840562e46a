"""The names of the files in a run folder. The names are part of the stored format."""

MODEL = "model.ubj"
#: The record, which holds the run's status, metrics and plan.
RECORD = "run.json"
REPORT = "report.html"
CHECKPOINTS = "checkpoints"
#: The configuration is not called config.yaml, because users often keep a file of that name in the same folder.
RUN_YAML = "run.yaml"
#: The member of a checkpoint archive that holds the history, the arguments and the plan.
STATE = "state.json"
#: The member of a checkpoint that holds the result of the survey.
SURVEY = "survey.json"
