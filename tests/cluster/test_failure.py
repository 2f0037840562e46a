"""What kind of failure an error is. The messages have the wording of each library's source."""

import pytest
from xgboost.core import XGBoostError

from daskgbm.cluster.failure import JobFailure


@pytest.mark.parametrize(
    ("error", "out_of_memory", "out_of_vram"),
    [
        (XGBoostError("device_vector.cu:53: Memory allocation error on worker 1: std::bad_alloc"), True, True),
        (MemoryError("Out of memory allocating 1,024 bytes (allocated so far: 0 bytes)."), True, True),
        (MemoryError("std::bad_alloc: out_of_memory: CUDA error at: cuda_memory_resource.hpp"), True, True),
        (XGBoostError("/collective/coll.cu:90: NCCL error: Cuda failure 2 'out of memory'"), True, True),
        (RuntimeError("cudaErrorMemoryAllocation: out of memory"), True, True),
        (XGBoostError("cuda_pinned_allocator.h: 95: cudaErrorMemoryAllocation: out of memory"), True, False),
        (MemoryError("Unable to allocate 8 GiB for an array"), True, False),
        (XGBoostError("cudaErrorIllegalAddress: an illegal memory access was encountered"), False, False),
    ],
)
def test_running_out_of_vram_is_told_from_other_failures(error, out_of_memory, out_of_vram):
    failure = JobFailure.from_exception(error)
    assert (failure.out_of_memory, failure.out_of_vram, failure.is_secondary) == (out_of_memory, out_of_vram, False)
