"""Drawing a sample, and the bin codes that it is drawn from."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskgbm.devices.cpu import Device
from daskgbm.encoding.bin_codes import BinFinder
from daskgbm.streaming.loader import EncodedBatch
from daskgbm.streaming.page_file import PageFile
from daskgbm.training.worker.sampled.page_store import PageStore, RankResources
from daskgbm.training.worker.sampled.sampler import GradientSampler
from daskgbm.xgb.gradients import Loss
from daskgbm.xgb.params import validate_params

ROWS = 200_000
FLOATS = st.floats(width=32, allow_nan=False, allow_infinity=False)
#: Stands in for a `BinEncoder`. It leaves a row's only feature, which is the row's number, as it is.
IDENTITY_ENCODER = SimpleNamespace(encode=lambda values, *_: values)
SPLIT_ROWS = {0: 50_000, 3: ROWS - 50_000}


class FakeLoader:
    """Stands in for a `BatchLoader`. A row's only feature is its number."""

    rows = ROWS

    def __init__(self, labels, page_rows):
        self.labels = labels.astype(np.float32)
        self.page_rows = page_rows

    def prefer_bin_codes(self, bin_encoder, code_format):
        return False

    def __iter__(self):
        row_numbers = np.arange(ROWS, dtype=np.uint32)[:, None]
        for start in range(0, ROWS, self.page_rows):
            page = slice(start, start + self.page_rows)
            yield EncodedBatch(row_numbers[page], self.labels[page], None)


@pytest.fixture
def draw(tmp_path):
    """A function that returns the drawn rows' numbers and their sample. Each row's gradient is minus its label."""

    def draw(labels, fraction, iteration=0, page_rows=30_000, max_rows=ROWS, seed=0):
        with ThreadPoolExecutor(2) as pool, closing(PageFile(tmp_path)) as codes:
            resources = RankResources(
                tmp_path, Device(), IDENTITY_ENCODER, threads=2, pool=pool, check_canceled=lambda: None
            )
            with closing(PageStore(resources, code_format=None)) as page_store:
                page_store.fill(FakeLoader(labels, page_rows), outputs=1, progress=lambda rows: None)
                sampler = GradientSampler(page_store, Loss(validate_params({"seed": seed})), SPLIT_ROWS, max_rows)
                sample = sampler.sample(fraction, iteration, codes)
            return np.concatenate([codes[page] for page in range(len(codes))]).ravel(), sample

    return draw


@pytest.mark.parametrize("fraction", [0.05, 0.5])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_the_sample_has_the_requested_size_and_unbiased_sums(draw, fraction, scale):
    labels = scale * np.random.default_rng(0).lognormal(size=ROWS)
    rows, sample = draw(labels, fraction)
    assert len(rows) == pytest.approx(fraction * ROWS, rel=0.04)
    assert sample.weights.sum() == pytest.approx(ROWS, rel=0.04)
    assert sample.weights.astype(float) @ sample.labels == pytest.approx(labels.sum(), rel=0.02)
    assert np.isin(np.argsort(labels)[-20:], rows).all()
    assert labels[rows].mean() > 1.3 * labels.mean()


def test_rows_without_a_gradient_can_still_be_drawn(draw):
    rows, sample = draw(np.zeros(ROWS), 0.1)
    assert 0 < len(rows) <= 0.1 * ROWS
    assert sample.weights.sum() == pytest.approx(ROWS, rel=0.04)


def test_the_sample_depends_on_the_seed_and_the_round_but_not_on_the_page_size(draw):
    labels = np.ones(ROWS)
    baseline = draw(labels, 0.1)[0]
    np.testing.assert_array_equal(draw(labels, 0.1, page_rows=7001)[0], baseline)
    for other in (draw(labels, 0.1, iteration=10)[0], draw(labels, 0.1, seed=1)[0]):
        assert np.isin(other, baseline).mean() == pytest.approx(0.1, abs=0.01)


def test_the_sample_shrinks_to_the_rows_that_a_rank_can_hold(draw):
    rows, sample = draw(np.ones(ROWS), 0.5, max_rows=40_000)
    assert 0.17 < sample.fraction <= 0.2
    assert len(rows) == pytest.approx(sample.fraction * ROWS, rel=0.04)
    assert sample.weights.sum() == pytest.approx(ROWS, rel=0.04)


@given(cuts=st.lists(FLOATS, max_size=300), others=st.lists(FLOATS, max_size=50))
def test_a_value_gets_the_bin_that_a_search_gives(cuts, others):
    cuts = np.unique(np.array(cuts, np.float32))
    values = np.concatenate([cuts, np.nextafter(cuts, 0), np.array(others, np.float32)], dtype=np.float32)
    np.testing.assert_array_equal(BinFinder(cuts)(values), np.searchsorted(cuts, values, "right"))
