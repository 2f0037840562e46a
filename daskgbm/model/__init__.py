"""The exported model and the run folder."""
