"""What happens to decoded rows between a file's reader and a batch. This runs wherever rows are read."""
