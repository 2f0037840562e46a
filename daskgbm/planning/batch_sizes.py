"""How much of a worker's memory its batches and its spill may take. Sizes are in bytes."""

MIB = 2**20

#: A batch on the CPU is no larger than the larger of these two.
_CPU_BATCH_BYTES = 8 * MIB
_CPU_BATCH_ROWS = 2**16


def spill_budget(ram: int) -> int:
    """Return the RAM in which a worker keeps spilled rows. The rest of them go to disk."""
    return ram // 16


def batch_bytes(ram: int) -> int:
    """Return the size, as float32, of a batch that a worker can afford."""
    return min(max(ram // 48, 2 * MIB), 64 * MIB)


def cpu_batch_rows(row_bytes: float, ram: int) -> int:
    """Return the rows of a CPU batch: few enough to stay in the cache, yet enough to repay each column's calls."""
    size = min(batch_bytes(ram), max(_CPU_BATCH_BYTES, _CPU_BATCH_ROWS * row_bytes))
    return max(1, int(size / row_bytes))


def read_ahead_bytes(batch_size: int) -> int:
    """Return how many bytes may be read ahead of the batch in use."""
    return min(batch_size, 256 * MIB)
