"""The part of training that runs in the caller's process. Start reading at `run` and `controller`."""
