"""Object stores: exact ranges, another try after a passing error, and no secret in a message."""

import io
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from daskgbm.errors import DaskGBMError, InputError
from daskgbm.storage.locations import resolve_location

T = TypeVar("T")
#: On top of the stores' own clients, which retry a request but not always a body that breaks off.
_PAUSES = (0.5, 2.0, 6.0)
_LASTING = (FileNotFoundError, FileExistsError, NotADirectoryError, PermissionError, ImportError, TypeError, ValueError)
_SECRET_NAME = re.compile(r"key|secret|token|pass|credential|connection|auth", re.IGNORECASE)
_SECRET_IN_URL = re.compile(r"(?<=://)[^/\s:@]*:[^\s@]*@|\?[\w-]+=[^\s'\"]*")


def redact(text: str, options: Mapping[str, Any] | None = None) -> str:
    """Without the passwords and signed queries of URLs, and without the secrets among storage options."""
    for secret in sorted(_secrets(options or {}), key=len, reverse=True):
        text = text.replace(secret, "***")
    return _SECRET_IN_URL.sub("", text) if "://" in text else text


def _secrets(options: Mapping[str, Any], secret: bool = False) -> Iterator[str]:
    for name, value in options.items():
        named = secret or bool(_SECRET_NAME.search(str(name)))
        if isinstance(value, Mapping):
            yield from _secrets(value, named)
        elif named and isinstance(value, str) and len(value) > 3:
            yield value
            yield from re.findall(r"(?:Key|Signature|sig)=([^;&]{4,})", value)


def with_retries(call: Callable[[], T]) -> T:
    """The call's result, after a few tries if need be."""
    for pause in _PAUSES:
        try:
            return call()
        except Exception as error:  # The errors of the cloud SDKs are no OSErrors.
            if is_permanent(error):
                raise
        time.sleep(pause)
    return call()


def explain_error(error: Exception, what: str, options: Mapping[str, Any]) -> DaskGBMError:
    """Raise it ``from None``: the cause may quote a secret."""
    cause = " ".join(str(error).split()) or type(error).__name__
    return (InputError if is_permanent(error) else DaskGBMError)(redact(f"{what}: {cause}", options))


def is_permanent(error: Exception) -> bool:
    status = getattr(error, "status_code", getattr(error, "status", None))
    return isinstance(error, (*_LASTING, DaskGBMError)) or status in (400, 401, 403, 404)


def etag_of(info: Mapping[str, Any]) -> str | None:
    return next((str(info[key]).strip('"') for key in ("ETag", "etag") if info.get(key)), None)


def is_unchanged(location: str, options: Mapping[str, Any], path: str, size: int, etag: str | None) -> bool:
    """Return whether an object still has this size and ETag, at the cost of one request."""

    def fetch_info() -> Mapping[str, Any]:
        system, _ = resolve_location(location, options)
        system.invalidate_cache()
        return dict(system.info(path))

    try:
        info = with_retries(fetch_info)
    except FileNotFoundError:
        return False
    except Exception as error:  # The errors of the cloud SDKs are not OSErrors.
        raise explain_error(error, f"Cannot read {redact(path)} of {location}", options) from None
    # Some stores, such as a web server, give an ETag only in some of their answers.
    same_etag = etag is None or etag_of(info) in (None, etag)
    return same_etag and info["size"] == size


class RangeReader(io.RawIOBase):
    """A file that fetches just the bytes that are asked for. fsspec's own read far ahead."""

    def __init__(self, location: str, options: Mapping[str, Any], path: str, size: int) -> None:
        self._location, self._options, self._path, self._size = location, options, path, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, stop = self._position, self._size if size < 0 else min(self._size, self._position + size)
        if start >= stop:
            return b""
        try:
            content = with_retries(lambda: self._fetch(start, stop))
        except MemoryError:
            raise
        except Exception as error:
            raise explain_error(error, f"Cannot read {redact(self._path)} of {self._location}", self._options) from None
        self._position = stop
        return content

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _fetch(self, start: int, stop: int) -> bytes:
        system, _ = resolve_location(self._location, self._options)
        content = system.cat_file(self._path, start=start, end=stop)
        if len(content) != stop - start:
            raise OSError(f"{len(content):,} bytes came, where {stop - start:,} were asked for")
        return bytes(content)
