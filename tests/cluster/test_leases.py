"""When a worker's leased registry frees a cache. There is no cluster, and the clock is fake."""

import threading
from types import SimpleNamespace

import pytest

from daskgbm.cluster.leases import LeasedRegistry

LEASE_SECONDS = 60


class Cache:
    """Counts how often it is closed."""

    def __init__(self):
        self.times_closed = 0

    def close(self):
        self.times_closed += 1


@pytest.fixture
def clock():
    return SimpleNamespace(now=0)


@pytest.fixture
def registry(clock):
    registry = LeasedRegistry(lambda: clock.now)
    yield registry
    registry.free("cache")
    registry.free("other")
    assert len(registry) == 0


@pytest.fixture
def let_pass(clock, registry):
    """Gives a function that moves the clock on by so many seconds, and has the registry look for expired leases."""

    def let_pass(seconds):
        clock.now += seconds
        registry.free_expired()

    return let_pass


def pin(registry, *, keep=True):
    return registry.pin("cache", Cache, LEASE_SECONDS, keep_if=lambda cache: keep)


def test_each_cache_expires_after_its_own_lease(registry, let_pass):
    cache = registry.get_or_create("cache", Cache, LEASE_SECONDS)
    other = registry.get_or_create("other", Cache, 10 * LEASE_SECONDS)
    let_pass(LEASE_SECONDS)
    assert cache.times_closed == 0

    let_pass(1)
    assert (cache.times_closed, other.times_closed) == (1, 0)
    assert registry.get_or_create("cache", Cache, LEASE_SECONDS) is not cache


def test_a_renewed_cache_does_not_expire(registry, let_pass):
    cache = registry.get_or_create("cache", Cache, LEASE_SECONDS)
    for _ in range(5):
        let_pass(LEASE_SECONDS - 1)
        registry.renew("cache")
    assert registry.get_or_create("cache", Cache, LEASE_SECONDS) is cache


def test_a_pinned_cache_does_not_expire_and_has_a_whole_lease_afterwards(registry, let_pass):
    pinned = pin(registry)
    let_pass(100 * LEASE_SECONDS)
    pinned.close()
    let_pass(LEASE_SECONDS)
    assert pinned.cache.times_closed == 0

    let_pass(1)
    assert pinned.cache.times_closed == 1


def test_a_later_attempt_gets_the_kept_cache_and_can_give_it_up(registry):
    first = pin(registry)
    first.close()
    second = pin(registry, keep=False)
    assert (second.cache, second.cache.times_closed) == (first.cache, 0)

    second.close()
    assert (second.cache.times_closed, len(registry)) == (1, 0)


def test_freeing_a_pinned_cache_waits_for_the_pin(registry):
    pinned = pin(registry)
    registry.free("cache")
    assert pinned.cache.times_closed == 0

    pinned.close()
    registry.free("cache")
    assert pinned.cache.times_closed == 1


def test_a_cache_expires_without_anybody_asking():
    closed = threading.Event()
    LeasedRegistry().get_or_create("cache", lambda: SimpleNamespace(close=closed.set), 0.01)
    assert closed.wait(60)
