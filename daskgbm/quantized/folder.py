"""Finding and opening a quantized dataset. This runs on the driver, before any cluster starts."""

import glob
import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

from daskgbm.data.core.files import File
from daskgbm.data.core.quantized_folders import MANIFEST, UNFINISHED
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.core.splits import Split, TableFile
from daskgbm.errors import DaskGBMError, InputError
from daskgbm.quantized.manifest import QuantizedManifest
from daskgbm.quantized.source import REPAIR_ADVICE, QuantizedSource, StoredSplit
from daskgbm.storage.locations import is_url
from daskgbm.storage.remote import RemoteObject
from daskgbm.storage.store import Store
from daskgbm.text import format_list


@dataclass(frozen=True)
class QuantizedFolder:
    """A complete quantized dataset, whose files all exist. The workers check their content as they read them."""

    #: The folder's path or URL without its secrets.
    url: str
    manifest: QuantizedManifest = field(repr=False)
    #: This stands for the whole dataset in a run's fingerprints. It has no size, and its tag is the `content_hash`.
    manifest_file: File
    #: The files of rows, by name.
    files: dict[str, File] = field(repr=False)

    @classmethod
    def find(cls, spec: DatasetSpec) -> "QuantizedFolder | None":
        """Return the quantized dataset that a training set names, or ``None`` if it names other data.

        Only the workers need access to other data, so a remote location is looked at only if it has no label.

        Raises:
            InputError: The dataset is unfinished or damaged.
        """
        if spec.collection is not None or len(spec.paths) > 1:
            return None
        (location,) = spec.paths
        may_be_quantized = (
            not (spec.labels or glob.has_magic(location)) if is_url(location) else os.path.isdir(location)
        )
        if not may_be_quantized:
            return None

        names = []
        with suppress(DaskGBMError):
            store = Store(location, spec.storage_options)
            names = [name for name in (MANIFEST, UNFINISHED) if store.is_file(store.path(name))]
        if not names:
            return None
        if MANIFEST not in names:
            raise InputError(f"The quantized dataset {store.url} is unfinished. Quantize again to continue writing it.")
        return cls._open(store, spec)

    @classmethod
    def _open(cls, store: Store, spec: DatasetSpec) -> "QuantizedFolder":
        def make_file(name: str, size: int, tag: str | None = None) -> File:
            if store.local:
                return File(store.path(name), size, name, local=True, tag=tag)
            remote_object = RemoteObject(spec.paths[0], spec.storage_options, store.path(name))
            return File(f"{store.url.rstrip('/')}/{name}", size, name, False, tag, remote_object)

        manifest = QuantizedManifest.parse(store.read(MANIFEST) or b"", f"{store.url}/{MANIFEST}")
        require_files(manifest, store)
        files = {name: make_file(name, size) for name, size in manifest.file_sizes.items()}
        return cls(store.url, manifest, make_file(MANIFEST, 0, manifest.content_hash), files)

    def open_source(self, spec: DatasetSpec) -> QuantizedSource:
        """Return the rows of the dataset that the spec's ``quantized_index`` names."""
        assert spec.quantized_index is not None
        dataset = self.manifest.datasets[spec.quantized_index]
        tables = {}
        splits = []
        for index, batches in enumerate(dataset.batches):
            files = {batch.file_name: self.files[batch.file_name] for batch in batches}
            tables[index] = cast(TableFile, StoredSplit(self.manifest_file, batches, files))
            rows = sum(batch.rows for batch in batches)
            splits.append(Split(index=index, file=index, start=0, stop=rows, rows=rows))
        return QuantizedSource(
            spec,
            tables,
            tuple(splits),
            codebook=dataset.codebook,
            schema=dataset.schema,
            spill_units=dataset.spill_units,
        )


def require_files(manifest: QuantizedManifest, store: Store) -> None:
    """Raise `InputError` unless the folder has all of the manifest's files, in their sizes."""
    if bad_files := manifest.find_bad_files(store.sizes()):
        raise InputError(
            f"The quantized dataset {store.url} is incomplete: files are missing or have the wrong size, such as "
            f"{format_list(bad_files, 3)}. {REPAIR_ADVICE}"
        )
