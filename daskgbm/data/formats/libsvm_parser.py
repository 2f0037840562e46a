"""Parsing lines of LIBSVM: ``label[:weight] [qid:id] index:value ... [# comment]``."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskgbm.data.core.kinds import ENTRIES
from daskgbm.data.core.sparse import MOST_WIDTH, csr_to_arrow
from daskgbm.text import excerpt

LABEL, WEIGHT, QID = "label", "weight", "qid"


class BadLine(Exception):
    """Says what is wrong, in words that follow "line N of FILE"."""

    #: Counted from 0 in the text that was parsed.
    line = 0


def split_lines(text: bytes) -> pa.Array:
    """Every line, without its comment and the spaces around it."""
    decoded = pa.array([text.decode("utf-8-sig", errors="replace")], pa.large_string())
    lines = pc.split_pattern(decoded, "\n").flatten()
    return pc.ascii_trim_whitespace(pc.replace_substring_regex(lines, "#.*", "") if b"#" in text else lines)


def detect_columns(line: str) -> list[str]:
    """What a row holds besides its entries."""
    first, second, *_ = [*line.split(None, 2), "", ""]
    return [LABEL, *[WEIGHT] * (":" in first), *[QID] * second.startswith("qid:")]


def looks_like_libsvm(line: str) -> bool:
    return re.fullmatch(r"([-+.\w]+(:[.\w]+)?|\d+(,\d+)+)(\s+qid:\S+)?(\s+\d+:[-+.\w]+)+", line) is not None


def parse(text: bytes, columns: list[str]) -> pa.RecordBatch | None:
    """``None`` if there is no row. The `BadLine` is about the first one that is bad."""
    lines, first = split_lines(text), 0
    with suppress(BadLine):
        return _rows(lines, columns)
    while len(lines) > 1:
        half = len(lines) // 2
        try:
            _rows(lines[:half], columns)
            lines, first = lines[half:], first + half
        except BadLine:
            lines = lines[:half]
    try:
        return _rows(lines, columns)
    except BadLine as problem:
        problem.line = first
        raise


def _rows(lines: pa.Array, columns: list[str]) -> pa.RecordBatch | None:
    lines = lines.filter(pc.not_equal(lines, ""))
    if not len(lines):
        return None
    words = pc.ascii_split_whitespace(lines)
    starts, tokens = words.offsets.to_numpy(), words.flatten()
    heads, skipped = tokens.take(starts[:-1]), 1 + (QID in columns)
    found: dict[str, Any] = {LABEL: heads}
    if WEIGHT in columns:
        found[LABEL], weights = _halves(heads, "label:weight, as in the first row")
        found[WEIGHT] = _numbers(weights, pa.float64(), "weight")
    found[LABEL] = _numbers(found[LABEL], pa.float64(), "label")
    if QID in columns:
        second = tokens.take(np.minimum(starts[:-1] + 1, starts[1:] - 1))
        if not pc.all(pc.match_substring_regex(second, "^qid:.")).as_py():
            raise BadLine("has no qid: after its label, though the first row has")
        found[QID] = pc.utf8_slice_codeunits(second, len("qid:")).cast(pa.string())

    is_entry = np.ones(len(tokens), bool)
    is_entry[starts[:-1]] = is_entry[starts[:-1] + skipped - 1] = False
    names, numbers = _halves(tokens.filter(is_entry), "index:value")
    indices = _numbers(names, pa.float64(), "feature index").to_numpy()
    if len(odd := np.flatnonzero(~((indices >= 0) & (indices < MOST_WIDTH) & (indices == np.floor(indices))))):
        index = excerpt(names[odd[0]].as_py())
        raise BadLine(f"has the feature index {index}, but indices are whole numbers from 0 to {MOST_WIDTH - 1:,}")
    values = _numbers(numbers, pa.float32(), "value").to_numpy()
    if len(odd := np.flatnonzero(np.isinf(values))):
        raise BadLine(f"has the value {excerpt(numbers[odd[0]].as_py())}, and XGBoost takes only finite float32 values")
    starts = starts - skipped * np.arange(len(starts))
    return pa.record_batch(found | {ENTRIES: csr_to_arrow(starts, *_in_order(starts, indices, values))})


def _in_order(starts: Any, indices: Any, values: Any) -> tuple[Any, Any]:
    places = np.repeat(np.arange(len(starts) - 1) * float(MOST_WIDTH), np.diff(starts)) + indices
    if (np.diff(places) > 0).all():
        return indices, values
    order = np.argsort(places)
    if len(twice := np.flatnonzero(np.diff(places[order]) == 0)):
        raise BadLine(f"has the feature index {int(indices[order[twice[0]]])} twice")
    return indices[order], values[order]


def _halves(tokens: pa.Array, form: str) -> tuple[pa.Array, pa.Array]:
    pairs = pc.split_pattern(tokens, ":")
    if len(odd := np.flatnonzero(np.diff(pairs.offsets.to_numpy()) != 2)):
        raise BadLine(f"has {excerpt(tokens[odd[0]].as_py())} where it should have {form}")
    return pc.list_element(pairs, 0), pc.list_element(pairs, 1)


def _numbers(text: pa.Array, dtype: pa.DataType, what: str) -> pa.Array:
    try:
        return text.cast(dtype)
    except pa.ArrowInvalid as error:
        culprit = re.search(r"'(.*)' as a scalar", str(error), re.DOTALL)
        raise BadLine(f"has the {what} {excerpt(culprit[1] if culprit else '')}, which is no number") from None
