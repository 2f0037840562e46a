"""The sample itself, and the codes that it is drawn from."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskgbm.devices.cpu import Device
from daskgbm.encoding.bin_codes import _Finder
from daskgbm.streaming.loader import EncodedBatch
from daskgbm.streaming.page_file import PageFile
from daskgbm.training.worker.sampled.page_store import PageStore, RankResources
from daskgbm.training.worker.sampled.sampler import GradientSampler
from daskgbm.xgb.gradients import Loss
from daskgbm.xgb.params import validate_params

ROWS = 200_000
FLOATS = st.floats(width=32, allow_nan=False, allow_infinity=False)
#: A row's only code is its number.
NUMBERING = SimpleNamespace(storage=lambda dense: (np.uint32, np.nan), encode=lambda values, *_: values)


class Pages(list):
    rows = ROWS

    def __iter__(self):
        yield from super().__iter__()


@pytest.fixture
def drawn(tmp_path):
    """The numbers of the drawn rows and their sample, where each row's gradient is its label, negated."""

    def drawn(labels, fraction, iteration=0, page_rows=30_000, room=ROWS, seed=0):
        numbers, labels = np.arange(ROWS, dtype=np.uint32)[:, None], labels.astype(np.float32)
        pages = (slice(at, at + page_rows) for at in range(0, ROWS, page_rows))
        with ThreadPoolExecutor(2) as pool, closing(PageFile(tmp_path)) as codes:
            with closing(
                PageStore(RankResources(tmp_path, Device(), NUMBERING, 2, pool, lambda: None), True)
            ) as page_store:
                page_store.fill(
                    Pages(EncodedBatch(numbers[page], labels[page], None) for page in pages), 1, lambda rows: None
                )
                sampler = GradientSampler(
                    page_store, Loss(validate_params({"seed": seed})), {0: 50_000, 3: ROWS - 50_000}, room
                )
                sample = sampler.sample(fraction, iteration, codes)
            return np.concatenate([codes[page] for page in range(len(codes))]).ravel(), sample

    return drawn


@pytest.mark.parametrize("fraction", [0.05, 0.5])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_it_has_the_size_asked_for_and_unbiased_sums(drawn, fraction, scale):
    labels = scale * np.random.default_rng(0).lognormal(size=ROWS)
    rows, sample = drawn(labels, fraction)
    assert len(rows) == pytest.approx(fraction * ROWS, rel=0.04)
    assert sample.weights.sum() == pytest.approx(ROWS, rel=0.04)
    assert sample.weights.astype(float) @ sample.labels == pytest.approx(labels.sum(), rel=0.02)
    assert np.isin(np.argsort(labels)[-20:], rows).all()
    assert labels[rows].mean() > 1.3 * labels.mean()


def test_rows_without_a_gradient_still_have_a_chance(drawn):
    rows, sample = drawn(np.zeros(ROWS), 0.1)
    assert 0 < len(rows) <= 0.1 * ROWS
    assert sample.weights.sum() == pytest.approx(ROWS, rel=0.04)


def test_the_seed_and_the_round_decide_and_the_pages_do_not(drawn):
    labels = np.ones(ROWS)
    usual = drawn(labels, 0.1)[0]
    np.testing.assert_array_equal(drawn(labels, 0.1, page_rows=7001)[0], usual)
    for other in (drawn(labels, 0.1, iteration=10)[0], drawn(labels, 0.1, seed=1)[0]):
        assert np.isin(other, usual).mean() == pytest.approx(0.1, abs=0.01)


def test_it_shrinks_to_the_room_that_there_is(drawn):
    rows, sample = drawn(np.ones(ROWS), 0.5, room=40_000)
    assert 0.17 < sample.fraction <= 0.2
    assert len(rows) == pytest.approx(sample.fraction * ROWS, rel=0.04)
    assert sample.weights.sum() == pytest.approx(ROWS, rel=0.04)


@given(cuts=st.lists(FLOATS, max_size=300), others=st.lists(FLOATS, max_size=50))
def test_a_value_gets_the_bin_that_a_search_gives(cuts, others):
    cuts = np.unique(np.array(cuts, np.float32))
    values = np.concatenate([cuts, np.nextafter(cuts, 0), np.array(others, np.float32)], dtype=np.float32)
    np.testing.assert_array_equal(_Finder(cuts)(values), np.searchsorted(cuts, values, "right"))
