"""The limit on the bytes of a column's categories, which sets free text apart from categories.

The number of categories has a limit, which also bounds the bytes of short categories. Only long categories therefore
count here. Their total grows with every distinct value, so the verdict does not depend on the order of the rows.
"""

from collections.abc import Iterable

from daskgbm.errors import InputError
from daskgbm.text import excerpt, format_size

#: A category of more bytes than this is long.
LONG_CATEGORY_BYTES = 256
#: The distinct long categories of one column may take this many bytes, however little memory the workers have.
MIN_LONG_TEXT_LIMIT = 8 * 2**20
#: Counting holds several copies of the categories, so they may take only one part in this many of a worker's memory.
_MEMORY_DIVISOR = 48
_MAX_BYTES_PER_CHARACTER = 4


def choose_long_text_limit(ram: int) -> int:
    """Return the most bytes that the distinct long categories of one column may take on a worker with this memory."""
    return max(MIN_LONG_TEXT_LIMIT, ram // _MEMORY_DIVISOR)


def count_long_text_bytes(values: Iterable[object]) -> int:
    """Return the bytes of the long categories among the values."""
    min_characters = LONG_CATEGORY_BYTES // _MAX_BYTES_PER_CHARACTER
    sizes = (len(value.encode()) for value in values if isinstance(value, str) and len(value) > min_characters)
    return sum(size for size in sizes if size > LONG_CATEGORY_BYTES)


def make_free_text_error(name: str, categories: Iterable[object], limit: int, remedy: str) -> InputError:
    """Return the error for a column whose long categories exceed the limit."""
    longest = max(map(str, categories), key=len)
    return InputError(
        f"Column {name!r} looks like free text, not categories: it has values of {len(longest.encode()):,} bytes, such "
        f"as {excerpt(longest)}. A column's distinct values of more than {LONG_CATEGORY_BYTES} bytes may take "
        f"{format_size(limit)} in all, which is 1/{_MEMORY_DIVISOR} of a worker's memory. {remedy}"
    )
