"""The folder that a quantized dataset is written to. This runs on the driver.

The files of rows have unique names, and count for nothing until the manifest names them. Writing the manifest is the
last step, so the folder holds the earlier dataset or the new one, and never a mixture.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from daskgbm.data.core.quantized_folders import MANIFEST, ROWS_FILE, UNFINISHED
from daskgbm.errors import DaskGBMError, InputError
from daskgbm.quantized.folder import require_files
from daskgbm.quantized.manifest import QuantizedManifest
from daskgbm.run_folder import lock
from daskgbm.storage.locations import Location, absolute_location
from daskgbm.storage.store import PARTIAL, Store
from daskgbm.text import format_list

#: The files that the driver writes, and an example of those that the workers write.
OUTPUT_NAMES = (MANIFEST, UNFINISHED, lock.NAME, "rows-0-000000-00000000.arrows")
#: The progress is saved again after this many times as long as saving it took.
_SAVE_INTERVAL_FACTOR = 20


class QuantizedOutput:
    """Writes one folder's manifest and its record of progress. It lives on the driver for one call of `quantize`."""

    def __init__(self, location: Location, storage_options: Mapping[str, Any]) -> None:
        """Raise `InputError` if the folder cannot be written to, or holds anything but a quantized dataset."""
        self.location = absolute_location(location)
        self.storage_options = storage_options
        self._store = Store(location, storage_options)
        self._lock = lock.WriterLock(self._store)
        self._next_save_time = 0.0
        self.url = self._store.url

        self._store.require_writable()
        if others := [name for name in self._store.sizes() if not name.startswith(".") and not _is_own_file(name)]:
            raise InputError(f"{self.url} holds other files, such as {min(others)}. Choose an empty folder.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder against other writers. Raise `InputError` if another process is writing to it."""
        self._lock.take()
        try:
            # Until the survey is done, an empty file shows readers that the dataset is unfinished.
            self._store.create(UNFINISHED, b"")
            yield
        finally:
            with suppress(DaskGBMError):
                if self._store.read(UNFINISHED) == b"":
                    self._store.remove(UNFINISHED)
            self._lock.release()

    def read_finished(self) -> QuantizedManifest | None:
        """Return the manifest of the dataset that the folder holds, if any. Raise `InputError` if that is damaged."""
        content = self._store.read(MANIFEST)
        if content is None:
            return None
        manifest = QuantizedManifest.parse(content, f"{self.url}/{MANIFEST}")
        require_files(manifest, self._store)
        return manifest

    def read_progress(self) -> QuantizedManifest | None:
        """Return what an interrupted call has written, without the splits whose files have been lost since."""
        try:
            manifest = QuantizedManifest.parse(self._store.read(UNFINISHED) or b"", UNFINISHED)
        except InputError:
            return None

        bad_files = set(manifest.find_bad_files(self._store.sizes()))
        datasets = []
        for dataset in manifest.datasets:
            batches = [
                split_batches if bad_files.isdisjoint(batch.file_name for batch in split_batches) else []
                for split_batches in dataset.batches
            ]
            datasets.append(replace(dataset, batches=batches))
        file_sizes = {name: size for name, size in manifest.file_sizes.items() if name not in bad_files}
        return replace(manifest, datasets=datasets, file_sizes=file_sizes)

    @property
    def is_save_due(self) -> bool:
        return time.monotonic() >= self._next_save_time

    def save_progress(self, manifest: QuantizedManifest) -> None:
        start_time = time.monotonic()
        self._write(UNFINISHED, manifest)
        self._next_save_time = time.monotonic() + _SAVE_INTERVAL_FACTOR * (time.monotonic() - start_time)

    def publish(self, manifest: QuantizedManifest) -> None:
        """Make the folder hold this dataset, and remove the files of any earlier dataset or attempt."""
        sizes = self._store.sizes()
        if bad_files := manifest.find_bad_files(sizes):
            raise InputError(
                f"The workers wrote {format_list(bad_files, 3)} to {self.url}, but this process does not see them "
                "there. Choose a folder that all machines share, or an object store."
            )
        self._write(MANIFEST, manifest)

        kept_names = {MANIFEST, lock.NAME, *manifest.file_sizes}
        for name in sizes:
            # The lock's heartbeat writes temporary files of its own.
            if _is_own_file(name) and name not in kept_names and not name.startswith(lock.NAME):
                with suppress(DaskGBMError):  # A leftover does no harm, and the dataset is complete.
                    self._store.remove(name)

    def _write(self, name: str, manifest: QuantizedManifest) -> None:
        # If the lock file is gone, another writer may have come and gone, and removed the files of this one.
        self._lock.check(is_folder_unchanged=lambda: False)
        self._store.write(name, manifest.serialize())


def _is_own_file(name: str) -> bool:
    """Return whether `quantize` writes files of this name, perhaps as a temporary file."""
    if name.endswith(PARTIAL):
        name = name.removesuffix(PARTIAL).rpartition(".")[0]
    return name in (MANIFEST, UNFINISHED, lock.NAME) or ROWS_FILE.fullmatch(name) is not None
