"""The part of training that runs on the workers: one long task for each rank."""
