"""How failures are classified and explained. The error messages have the wording of each library's source."""

import pytest
from xgboost.core import XGBoostError

from daskgbm import DaskGBMError, InputError
from daskgbm.cluster.failure import JobCanceled, JobFailure
from daskgbm.cluster.peers import PeerLost
from daskgbm.cluster.pool import RetryableError, WorkerInfo
from daskgbm.cluster.pool.failures import WorkerFailure, WorkerUnreachable, choose_first_cause, explain_failure

WORKER = WorkerInfo(address="fake", name="3", host="host", nanny=None)
PEER_GONE = "/src/collective/loop.cc:51: Connection reset by peer"


def job_failure(error):
    return WorkerFailure(WORKER, JobFailure.from_exception(error))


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


@pytest.mark.parametrize(
    ("error", "expected_type", "message"),
    [
        (InputError("The label is missing."), InputError, "The label is missing."),
        (DaskGBMError(f"Cannot read {PEER_GONE}"), DaskGBMError, f"Cannot read {PEER_GONE}"),
        (KeyError("y"), DaskGBMError, "Worker 3 failed: KeyError: 'y'"),
        (
            XGBoostError(f"Bad\nlabel\nStack trace: {PEER_GONE}"),
            DaskGBMError,
            "Worker 3 failed: XGBoostError: Bad label",
        ),
        (MemoryError(), RetryableError, "Worker 3 ran out of memory."),
        (XGBoostError(PEER_GONE), RetryableError, f"Worker 3 lost touch with its peers: XGBoostError: {PEER_GONE}"),
        (PeerLost("no rows"), RetryableError, "Worker 3 lost touch with its peers: PeerLost: no rows"),
        (JobCanceled(), RetryableError, "Worker 3 lost touch with its peers: JobCanceled: "),
    ],
)
def test_a_job_is_retried_only_after_running_out_of_memory_or_losing_a_peer(error, expected_type, message):
    explained = explain_failure(job_failure(error))
    assert (type(explained), str(explained), explained.worker) == (expected_type, message, "3")


@pytest.mark.parametrize(
    ("out_of_memory", "reason"), [(False, "its connection closed"), (True, "it ran out of memory and was killed")]
)
def test_a_lost_worker_is_retried(out_of_memory, reason):
    unreachable = WorkerUnreachable("its connection closed")
    unreachable.out_of_memory = out_of_memory
    explained = explain_failure(WorkerFailure(WORKER, unreachable))
    assert (type(explained), str(explained)) == (RetryableError, f"Worker 3 was lost: {reason}.")
    assert explained.memory == out_of_memory


def test_an_error_from_leaving_the_communicator_does_not_hide_the_first_cause():
    error = XGBoostError(PEER_GONE)
    error.__context__ = ValueError("the first cause")
    failure = JobFailure.from_exception(error)
    assert (failure.summary, failure.is_secondary) == ("ValueError: the first cause", False)


def test_the_error_of_a_job_is_reported_before_a_lost_worker_and_that_before_a_secondary_failure():
    secondary = job_failure(XGBoostError(PEER_GONE))
    lost = WorkerFailure(WORKER, WorkerUnreachable("it left the cluster"))
    primary = job_failure(KeyError("y"))
    assert choose_first_cause([secondary, lost, primary]) is primary
    assert choose_first_cause([secondary, lost]) is lost
