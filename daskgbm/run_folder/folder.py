"""The folder that a run leaves. docs/reference/run-folder.md gives its format."""

import io
import json
import math
import posixpath
import re
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from types import TracebackType
from typing import Any

import xgboost

from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.run_folder.generated_files import is_generated_configuration, is_generated_report
from daskgbm.run_folder.loading import read_model
from daskgbm.run_folder.lock import WriterLock
from daskgbm.run_folder.names import CHECKPOINTS, MODEL, RECORD, REPORT, RUN_YAML, STATE
from daskgbm.run_folder.record import parse_record
from daskgbm.storage.locations import Location, absolute_location
from daskgbm.storage.store import PARTIAL, Store

FORMAT = 1
_KEPT_CHECKPOINTS = 3
_CHECKPOINT = re.compile(r"round-\d{8}\.zip")
_LEFTOVER = re.compile(
    rf"(model\.ubj|run\.json|run\.yaml|report\.html|writer\.json|round-\d+\.zip)\.\w+{re.escape(PARTIAL)}"
)


class RunFolder:
    """Has one writer at a time: whoever is inside its ``with`` block."""

    def __init__(self, location: Location, storage_options: Mapping[str, Any] | None = None) -> None:
        self._store = Store(location, storage_options)
        self._store.require_writable()
        self.url = self._store.url
        self._claim = WriterLock(self._store)
        self._damaged: list[str] = []
        self.storage_options = storage_options or {}
        #: What run.json held when this writer came. Nothing, if it is absent or damaged.
        self.record: dict[str, Any] = {}
        self.has_damaged_record = False
        #: The files that have the name of a report or a configuration, but are the user's. They are left alone.
        self._user_files: set[str] = set()
        self._mentioned: set[str] = set()

    def __enter__(self) -> "RunFolder":
        self._existed = not self._store.local or self._store.system.exists(self._store.root)
        self._claim.take()
        self._last_record = self._store.read(RECORD)
        self.record = parse_record(self._last_record)
        self.has_damaged_record = self._last_record is not None and not self.record
        # A copy of another run's run.yaml looks generated, but is the user's if no run in this folder wrote it.
        if RUN_YAML in self._store.names() and not self._wrote_configuration():
            self._user_files.add(RUN_YAML)
        for folder in ("", f"{CHECKPOINTS}/"):
            for name in filter(_LEFTOVER.fullmatch, self._store.names(folder)):
                self._store.remove(folder + name)
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._claim.release()
        if not self._existed and not self._store.names():
            with suppress(OSError):
                self._store.system.rmdir(self._store.root)

    @property
    def holds_run(self) -> bool:
        """A run that failed before it had a plan leaves only its error, which the next run may replace."""
        names = set(self._store.names())
        only_an_error = "error" in self.record and "plan" not in self.record
        return MODEL in names or (RECORD in names and not only_an_error) or bool(self._checkpoints())

    @property
    def run_files(self) -> list[str]:
        """The names in the folder that make it count as a run."""
        return [name for name in self._store.names() if name in (MODEL, RECORD, CHECKPOINTS)]

    @property
    def has_sound_model(self) -> bool:
        try:
            return self.model() is not None
        except InputError:
            return False

    def model(self) -> xgboost.Booster:
        return read_model(self._store)

    def clear(self) -> None:
        """Remove the run's state. Its model and configuration stay until the next run writes its own.

        The next run may have been started from either of them, and needs them if it is interrupted.
        """
        self._claim.check(lambda: self._store.read(RECORD) == self._last_record)
        for name in (RECORD, *self._checkpoints()):
            self._store.remove(name)
        if not self._belongs_to_user(REPORT):
            self._store.remove(REPORT)
        self._last_record = None

    def newest_checkpoint(self) -> dict[str, bytes] | None:
        """The members of the newest checkpoint that passes its checksums."""
        for name in reversed(self._checkpoints()):
            try:
                with zipfile.ZipFile(io.BytesIO(self._store.read(name) or b"")) as archive:
                    return {member: archive.read(member) for member in json.loads(archive.comment)}
            except Exception as error:  # Damage can show as nearly any error.
                warnings.warn(f"Passing over the damaged checkpoint {self.url}/{name} ({error}).", stacklevel=1)
                self._damaged.append(name)
        return None

    def write_checkpoint(self, rounds: int, members: Mapping[str, bytes]) -> None:
        content, name = io.BytesIO(), f"{CHECKPOINTS}/round-{rounds:08d}.zip"
        with zipfile.ZipFile(content, "w") as archive:
            # The checksums cover what is in a member, and this list that none is missing.
            archive.comment = json.dumps(list(members)).encode()
            for member, value in members.items():
                archive.writestr(member, value)
        self._write(name, content.getvalue())
        damaged, self._damaged = set(self._damaged) - {name}, []
        sound = [name for name in self._checkpoints() if name not in damaged]
        for old in (*damaged, *sound[:-_KEPT_CHECKPOINTS]):
            self._store.remove(old)

    def write_model(self, booster: xgboost.Booster) -> None:
        self._write(MODEL, booster.save_raw("ubj"))

    def write_configuration(self, content: bytes) -> None:
        self._write_unless_users(RUN_YAML, content)

    def write_report(self, page: str) -> None:
        self._write_unless_users(REPORT, page.encode(errors="replace"))

    def write_record(self, record: Mapping[str, Any]) -> None:
        record = {"format": FORMAT, **record, "user_files": sorted(self._user_files)}
        content = json.dumps(replace_non_finite(record), indent=1).encode()
        self._write(RECORD, content)
        self._last_record = content

    def _write_unless_users(self, name: str, content: bytes) -> None:
        if not self._belongs_to_user(name):
            self._write(name, content)
        elif name not in self._mentioned:
            self._mentioned.add(name)
            notice(f"Leaving your own {self.url}/{name} as it is. Move it away to get this run's {name}.")

    def _belongs_to_user(self, name: str) -> bool:
        content = self._store.read(name)
        is_generated = is_generated_report if name == REPORT else is_generated_configuration
        if content is None:
            self._user_files.discard(name)
        elif not is_generated(content):
            self._user_files.add(name)
        return name in self._user_files

    def _wrote_configuration(self) -> bool:
        """Return whether the folder holds a run that has written a run.yaml of its own."""
        return self.holds_run and RUN_YAML not in self.record.get("user_files", ())

    def _write(self, name: str, content: bytes | bytearray) -> None:
        self._claim.check(lambda: self._store.read(RECORD) == self._last_record)
        self._store.write(name, content)

    def _checkpoints(self) -> list[str]:
        return _list_checkpoints(self._store)


def _list_checkpoints(store: Store) -> list[str]:
    return [f"{CHECKPOINTS}/{name}" for name in store.names(CHECKPOINTS) if _CHECKPOINT.fullmatch(name)]


def read_run_arguments(location: Location, storage_options: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Return the arguments of the run that wrote the model at ``location``, which is its folder or its model.ubj.

    Return ``None`` if the model has no finished run around it, or the run has no readable checkpoint.
    """
    folder, name = posixpath.split(absolute_location(location))
    with suppress(Exception):  # Damage can show as nearly any error, and the model is usable without the rest.
        store = Store(folder if name == MODEL else location, storage_options)
        if store.is_file(store.root) or parse_record(store.read(RECORD)).get("status") != "finished":
            return None
        if checkpoints := _list_checkpoints(store):
            with zipfile.ZipFile(io.BytesIO(store.read(checkpoints[-1]) or b"")) as archive:
                return dict(json.loads(archive.read(STATE))["arguments"])
    return None


def replace_non_finite(value: Any) -> Any:
    """JSON has no NaN, which is the AUC of a set with one class."""
    if isinstance(value, dict):
        return {key: replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
