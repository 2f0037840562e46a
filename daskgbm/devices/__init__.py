"""What differs between the CPU and a GPU. It runs wherever rows are trained on or scored."""
