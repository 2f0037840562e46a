"""Starting workers and running jobs on them. Knows nothing of training."""
