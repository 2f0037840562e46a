"""The operations that differ between the CPU and a GPU. They run wherever rows are trained on or scored."""
