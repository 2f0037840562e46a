"""What a column's values mean, told from its Arrow type or from its text."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.types as types


class Kind(StrEnum):
    NUMBER = "number"
    #: A number kept as float64: a label, whose classes float32 could merge.
    PRECISE = "precise"
    BOOLEAN = "boolean"
    TIME = "time"
    CATEGORY = "category"
    #: No value seen, so no type known.
    EMPTY = "empty"
    NESTED = "nested"
    #: A survival bound: a number that may be infinite.
    BOUND = "bound"
    #: All features of a sparse row, in the one column `ENTRIES`.
    SPARSE = "sparse"


ENTRIES = "<entries>"
ENTRY = pa.struct({"index": pa.int32(), "value": pa.float32()})
#: A guess, for the passes that come before the entries have been counted.
_SPARSE_ROW_BYTES = 1024

TRUE, FALSE = ("true", "True", "TRUE"), ("false", "False", "FALSE")

# Wider than what is parsed, on purpose: "1,5", "$3" and "01/02/2024" must end in a message, not in categories.
_SIGNS = r"[\W_]{0,3}?(?:[A-Z]{1,2}\$ ?-?)?"
_NUMBER_LIKE = re.compile(
    rf"{_SIGNS}(?:(?:[.,]?\d+|\d{{1,3}}(?:[.,'\u2019\s]\d{{2,3}})*[.,'\u2019\s]\d{{3}})(?:[.,]\d*)?"
    r"(?:e[+-]?\d+)?|inf(?:inity)?)\W{0,3}",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"([A-Z]{3}) -?\d[\d.,]*|-?\d[\d.,]* ?([^\d\s.,]{1,8})")
_MARKER = re.compile(
    r"""
    [\W_]+
    | [\W_]*(?:unk(?:nown)?|missing|n\W?[ad]|nil|null|none|nan|(?-i:NaT)|undef(?:ined)?)[\W_]*
    | \W*(?:no\W?(?:data|value)|not\W?(?:available|applicable|known|set|reported|specified))\W*
    | \W+(?:empty|blank)\W+
    | \\+N                      # MySQL, PostgreSQL and Hive
    | \#[A-Z/0]+[!?] | Err:\d+  # The errors of spreadsheet formulas
    | \.[A-Z]                   # SAS and Stata
    | -?1\.\#(?:IND|QNAN) | -?nan\(ind\) | \#N/A\ N/A
    """,
    re.IGNORECASE | re.VERBOSE,
)
#: Beside whole numbers these may be categories, as in the results 1, X and 2. Beside decimals they mean missing.
_LIKELY_MARKER = re.compile(r"\W*(?:(?:[^\W\d]\W*){1,2}|x+|empty|blank|void|invalid|err(?:or)?|tb[acd])\W*", re.I)
_DECIMAL = re.compile(r"\d*[.,]\d+")
_FEW_LEVELS = 20
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_LIKE = re.compile(
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}|\d+ days)(?:[T ,]+\d\d?:.*)?"
    r"|\d\d:\d\d(?::\d\d(?:\.\d+)?)?",
    re.IGNORECASE,
)


def kind_of_type(dtype: pa.DataType) -> Kind:
    if isinstance(dtype, pa.BaseExtensionType):
        return kind_of_type(dtype.storage_type)
    if types.is_boolean(dtype):
        return Kind.BOOLEAN
    if types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype):
        return Kind.NUMBER
    if types.is_temporal(dtype):
        return Kind.TIME
    if types.is_null(dtype):
        return Kind.EMPTY
    if dtype == pa.large_list(ENTRY):
        return Kind.SPARSE
    return Kind.NESTED if types.is_nested(dtype) else Kind.CATEGORY


def row_bytes(kinds: Iterable[Kind]) -> float:
    """The size of a converted row."""
    return sum({Kind.BOOLEAN: 0.25, Kind.PRECISE: 8, Kind.SPARSE: _SPARSE_ROW_BYTES}.get(kind, 4) for kind in kinds)


def number_like(text: str) -> bool:
    return _NUMBER_LIKE.fullmatch(text) is not None


def marks_missing(text: str) -> bool:
    """Whether people write this for "no value". It is not taken for that unless the user says so."""
    return _MARKER.fullmatch(text) is not None


def kind_of_text(counts: Mapping[str, int]) -> Kind:
    """The kind of a text column, from how often each of its values occurs."""
    if not counts:
        return Kind.EMPTY
    if all(value in TRUE or value in FALSE for value in counts):
        return Kind.BOOLEAN
    counts = {value: count for value, count in counts.items() if not marks_missing(value)}
    if not counts:
        return Kind.CATEGORY
    total = sum(counts.values())
    for kind, pattern in ((Kind.TIME, _DATE_LIKE), (Kind.NUMBER, _NUMBER_LIKE)):
        matched = [count for value, count in counts.items() if pattern.fullmatch(value)]
        # By distinct values too: a number column can be mostly one word.
        if sum(matched) >= 0.9 * total or len(matched) >= 0.8 * len(counts):
            return kind
    word = find_word_among_numbers(counts)
    if word is not None and _LIKELY_MARKER.fullmatch(word) and any(_DECIMAL.search(value) for value in counts):
        return Kind.NUMBER
    return Kind.NUMBER if _are_amounts(counts) else Kind.CATEGORY


def kind_of_folders(counts: Mapping[str, int], markers: Collection[str]) -> Kind:
    """Return the kind of a Hive key. Null markers count as missing only among numbers and dates."""
    kind = kind_of_text({value: count for value, count in counts.items() if value not in markers})
    return kind if kind in (Kind.NUMBER, Kind.TIME) else kind_of_text(counts)


def find_word_among_numbers(values: Collection[str]) -> str | None:
    """Return the only one of some distinct values that is not a number, if at least two others are numbers."""
    words = list(itertools.islice((value for value in values if not number_like(value)), 2))
    return words[0] if len(words) == 1 and len(values) > 2 else None


def _are_amounts(values: Collection[str]) -> bool:
    """Whether these are many numbers with one unit, as "12 kg" or "USD 5". A few, as "36 months", are levels."""
    matches = (_AMOUNT.fullmatch(value) for value in values)
    units = Counter(re.sub("^[kKMB]$", "K", match[1] or match[2]) for match in matches if match)
    return len(values) > _FEW_LEVELS and max(units.values(), default=0) >= 0.8 * len(values)


def common_kind(kinds: Iterable[Kind]) -> Kind | None:
    """The kind that holds all of these, if there is one."""
    distinct = set(kinds) - {Kind.EMPTY}
    if distinct == {Kind.NUMBER, Kind.BOOLEAN}:
        return Kind.NUMBER
    if len(distinct) > 1:
        return None
    return distinct.pop() if distinct else Kind.EMPTY


def has_no_values(values: pa.Array) -> bool:
    if pa.types.is_floating(values.type):
        return not pc.any(pc.invert(pc.is_nan(values.cast(pa.float64())))).as_py()
    return bool(values.null_count == len(values))
