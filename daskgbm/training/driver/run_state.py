"""A run's state, kept in the driver's memory and, if there is a run folder, in its checkpoints."""

import json
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import xgboost

from daskgbm.data.core.files import File
from daskgbm.errors import DaskGBMError, InputError
from daskgbm.events import notice
from daskgbm.ingest.file_fingerprints import FileFingerprint, changed_files, match_files
from daskgbm.model.warm_start import InitModel
from daskgbm.planning.plan import Plan, plan_from_json, plan_to_json
from daskgbm.reporting.report import render_report
from daskgbm.reporting.stopwatch import Stopwatch
from daskgbm.run_folder.folder import FORMAT, RunFolder
from daskgbm.run_folder.lock import WriterLockLost
from daskgbm.run_folder.names import RECORD, STATE
from daskgbm.run_folder.record import describe_error
from daskgbm.storage.locations import Location
from daskgbm.text import format_count, format_list
from daskgbm.training.config.history import History, Snapshot
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver import fingerprint
from daskgbm.training.driver.run_inputs import refuse_folder_among_inputs
from daskgbm.training.driver.run_yaml import render_run_yaml
from daskgbm.training.preprocessing import manifest_json
from daskgbm.training.preprocessing.manifest import DataManifest

CHECKPOINT_SECONDS = 30.0
#: A slow store gets fewer checkpoints, so that writing them stays a small share of the time.
_CHECKPOINT_FACTOR, _MOST_SECONDS = 50, 600
_SURVEY, _INIT_MODEL = "survey.json", "init-model.ubj"


@contextmanager
def open_run_state(
    request: TrainRequest, out: Location | None, *, overwrite: bool, storage_options: Mapping[str, Any] | None = None
) -> Iterator["RunState"]:
    if out is None:
        yield RunState(request)
        return
    refuse_folder_among_inputs(request, out)
    with RunFolder(out, storage_options or request.datasets[0].options_for(out)) as folder:
        run_state = RunState(request, folder, overwrite=overwrite)
        if folder.holds_run and overwrite:
            run_state.look_for_interrupted_overwrite()
        elif folder.holds_run:
            run_state.resume()
        yield run_state


@dataclass(frozen=True)
class _Checkpoint:
    """A checkpoint that the request may resume from, provided that the data is unchanged."""

    members: Mapping[str, bytes]
    state: Mapping[str, Any]
    survey: dict[str, Any]
    #: The request, with the model that the run started from.
    request: TrainRequest

    @property
    def fingerprints(self) -> list[list[FileFingerprint]]:
        return [[FileFingerprint(*entry) for entry in fingerprints] for fingerprints in self.survey["stamps"]]


class RunState:
    def __init__(self, request: TrainRequest, folder: RunFolder | None = None, *, overwrite: bool = False) -> None:
        self._request, self.folder, self._overwrite = request, folder, overwrite
        #: Called if the run resumes only after its files have been checked, which changes `id` and `progress`.
        self.on_late_resume: Callable[[], None] = lambda: None
        self._candidate: _Checkpoint | None = None
        #: The model that the run starts from, if the run is going to replace that model's file.
        self._init_model: bytes | None = None
        self._model_is_written = False
        self._error: dict[str, Any] | None = None
        self.snapshot = Snapshot(request.stopping)
        self.plan: Plan | None = None
        self.id, self.attempts, self.stopwatch = uuid.uuid4().hex, 0, Stopwatch()
        self.recoveries: list[dict[str, Any]] = []
        #: The measured peaks of the last attempt that ran to its end, by worker name.
        self.ram_peaks: dict[str, int] = {}
        self.vram_peaks: dict[str, int] = {}
        #: Each dataset's files, and the stored survey of them once there is one.
        self.fingerprints: list[list[FileFingerprint]] = []
        self.survey: dict[str, Any] | None = None
        self.was_finished = False
        self._booster = "booster.json" if request.tier == "sampled" else "booster.ubj"
        self._survey_json, self._saved_rounds, self._due = b"", -1, 0.0

    @property
    def init_model(self) -> InitModel | None:
        """The model that the run adds its rounds to."""
        return self._request.init_model

    def resume(self) -> None:
        """Go on from the newest sound checkpoint, if it is of this very run."""
        assert self.folder is not None
        self._restore(self._load_checkpoint())
        if self.folder.has_damaged_record:
            message = f"{self.folder.url}/{RECORD} is damaged. It will be written again from the newest checkpoint."
            warnings.warn(message, stacklevel=1)

    def look_for_interrupted_overwrite(self) -> None:
        """Prepare to resume if the folder holds the unfinished work of this same ``--overwrite`` command.

        People and job schedulers repeat a command that was interrupted. Its rounds are kept only where starting
        again would grow the same trees, so the decision waits until `vouch` has seen the files.
        """
        assert self.folder is not None
        record = self.folder.record
        if not record.get("overwrite") or record["status"] == "finished" or not record["rounds"]:
            return
        if any(self._request.hooks.names.values()):
            self._announce_restart("daskgbm cannot tell whether your own code has changed")
        elif record.get("xgboost") != xgboost.__version__:
            self._announce_restart("the version of XGBoost has changed")
        else:
            try:
                self._candidate = self._load_checkpoint()
            except InputError:
                self._announce_restart("it cannot be resumed with these arguments")

    def _resume_if_unchanged(self, checkpoint: _Checkpoint, fingerprints: list[list[FileFingerprint]]) -> None:
        self._candidate = None
        if checkpoint.fingerprints == fingerprints:
            self._restore(checkpoint)
            self.on_late_resume()
        else:
            self._announce_restart("the data has changed or was written again")

    def _announce_restart(self, reason: str) -> None:
        assert self.folder is not None
        notice(f"--overwrite replaces the unfinished run in {self.folder.url}, because {reason}.")

    def _load_checkpoint(self) -> _Checkpoint:
        """Return the newest sound checkpoint. Raise `InputError` if it is of a run with other arguments."""
        assert self.folder is not None
        members = self.folder.newest_checkpoint()
        if members is None:
            if self.folder.record:
                raise self._refusal("it has no sound checkpoint")
            raise InputError(
                f"{self.folder.url} holds {format_list(self.folder.run_files)}, but no sound checkpoint to resume from. "
                "Choose another folder, or use --overwrite to replace those files."
            )
        state, request = json.loads(members[STATE]), self._request
        if state["format"] > FORMAT:
            raise InputError(f"{self.folder.url} was written by a newer daskgbm. Upgrade to go on with it.")
        history, record = History(**state["history"]), self.folder.record
        finished = record.get("status") == "finished"
        if (
            _INIT_MODEL in members
            and not finished
            and history.ends(request.rounds)
            and self._starts_from_folders_model()
        ):
            # The run may have been killed just after it replaced the model that it started from.
            init_model = InitModel.from_booster(xgboost.Booster(model_file=bytearray(members[_INIT_MODEL])))
            request = replace(request, init_model=replace(init_model, model=members[_INIT_MODEL]))
        then = state["arguments"]
        if (fraction := request.resample_fraction) and fraction == state["plan"].get("resample_fraction"):
            then |= {"resample_fraction": fraction}  # As run.yaml gives it.
        now = fingerprint.arguments(request)
        if "valid_fraction" in then and "valid_seed" in now:
            then.setdefault("valid_seed", now["valid_seed"])  # The first release did not record it.
        if changes := fingerprint.changed_arguments(then, now):
            raise self._refusal("; ".join(changes))
        rounds = max(history.rounds, record["rounds"] if finished else 0)
        if rounds > request.rounds:
            raise self._refusal(f"it has {rounds} rounds, more than the {request.rounds} asked for")
        return _Checkpoint(members, state, json.loads(members[_SURVEY]), request)

    def _restore(self, checkpoint: _Checkpoint) -> None:
        assert self.folder is not None
        members, state, record = checkpoint.members, checkpoint.state, self.folder.record
        history = History(**state["history"])
        self._request, self._init_model = checkpoint.request, members.get(_INIT_MODEL)
        self.snapshot, self._saved_rounds = Snapshot(history, members.get(self._booster)), history.rounds
        self.plan, self.id = plan_from_json(state["plan"]), state.get("id", self.id)
        self.ram_peaks, self.vram_peaks = state["peak_ram_bytes"], state.get("peak_vram_bytes", {})
        self.stopwatch.seconds.update(record.get("seconds", {}))
        self.survey, self._survey_json, self.fingerprints = checkpoint.survey, members[_SURVEY], checkpoint.fingerprints
        self.was_finished = record.get("status") == "finished" and self.folder.has_sound_model
        # run.json also counts the attempts that got no further than the checkpoint.
        latest = record if record.get("attempts", 0) > state["attempts"] else state
        self.attempts += latest["attempts"]
        self.recoveries[:0] = latest["recoveries"]

    def _starts_from_folders_model(self) -> bool:
        assert self.folder is not None
        if self.init_model is None or not self.folder.has_sound_model:
            return False
        return self.folder.model().save_raw("ubj") == self.init_model.model

    def select_run_files(self, key: int, files: Sequence[File]) -> list[File]:
        """Those of a dataset's files that belong to the run, in the run's order."""
        if not self.fingerprints or not self.fingerprints[key]:
            return list(files)
        own, new = match_files(self.fingerprints[key], files)
        if new and len(own) == len(self.fingerprints[key]):
            name = fingerprint.dataset_name(self._request, key)
            if self.was_finished:
                raise self._refusal(f"the {name} has new files, {format_list(new, 3)}")
            notice(
                f"Leaving out {format_count(len(new), 'file')} that joined the {name} after the run began: {format_list(new, 3)}."
            )
        return own

    def verify_files(self, fingerprints: list[list[FileFingerprint]]) -> None:
        """Refuse files that are not those which the run began with."""
        if self._candidate is not None:
            self._resume_if_unchanged(self._candidate, fingerprints)
        for key, (then, now) in enumerate(zip(self.fingerprints, fingerprints, strict=False)):
            if change := changed_files(then, now):
                raise self._refusal(f"the {fingerprint.dataset_name(self._request, key)} {change}")
        self.fingerprints = fingerprints

    def verify_prepared_files(self, fingerprints: list[list[FileFingerprint]]) -> None:
        """Take the files to be these, which have been read already."""
        if self.fingerprints and list(map(len, self.fingerprints)) != list(map(len, fingerprints)):
            raise self._refusal("the prepared data has other files")
        self.verify_files(fingerprints)

    def begin(self, manifest: DataManifest, plan: Plan) -> None:
        """An attempt is about to train. Only now is a run that is being overwritten removed, except for its model."""
        self.plan, self.was_finished = plan, False
        if self.folder is None or self.survey is not None:
            self._try_to_write(self.snapshot)
            return
        self.survey = {**manifest_json.manifest_to_json(manifest), "stamps": self.fingerprints}
        self._survey_json = json.dumps(self.survey).encode()
        if self._starts_from_folders_model():
            assert self.init_model is not None
            self._init_model = self.init_model.model
        self.folder.clear()
        self.save("running")
        self.folder.write_configuration(self._configuration())

    def advance(self, segments: Sequence[Snapshot]) -> None:
        """Take the ends of the latest segments, and write a checkpoint if one is due."""
        self.snapshot, every = segments[-1], self._request.checkpoint_every
        if every is None:
            due = segments[-1:] if time.monotonic() >= self._due else []
        else:
            due = [progress for progress in segments if progress.history.rounds % every == 0]
        if due:
            self._try_to_write(due[-1])

    def _try_to_write(self, progress: Snapshot) -> None:
        try:
            self._write("running", progress)
        except WriterLockLost:
            raise
        except DaskGBMError as error:
            warnings.warn(f"Going on without this checkpoint. {error}", stacklevel=1)

    def save(self, status: str) -> None:
        self._write(status, self.snapshot)
        if status != "running" and self.survey is not None and self.plan is not None and not self.was_finished:
            self._report(self._record(status, self.snapshot.history), None)

    def save_after(self, error: BaseException, *, data_is_checked: bool) -> None:
        """Save the completed rounds of a run that ``error`` has ended, with the reason, and say how to resume.

        Until ``data_is_checked``, an interrupt or wrong input leaves the folder as it was.
        """
        if self.folder is None or self.was_finished:
            return
        if self._model_is_written:
            self.folder.write_record(self._record("finished", self.snapshot.history))
            return
        interrupted = isinstance(error, KeyboardInterrupt)
        if (interrupted or isinstance(error, InputError)) and (self.survey is None or not data_is_checked):
            return
        if not interrupted:
            options = [self.folder.storage_options, *(spec.storage_options for spec in self._request.datasets)]
            self._error = describe_error(error, options)
        if self.survey is None:
            self._save_early_failure()
            return
        self.save("interrupted" if interrupted else "failed")
        if self.snapshot.model is not None:
            command = "the command again without --overwrite" if self._overwrite else "the same command again"
            rounds = format_count(self.snapshot.history.rounds, "round")
            notice(f"{self.folder.url} keeps {rounds}. Run {command} to go on.")

    def _save_early_failure(self) -> None:
        """Record a failure that came before the plan, unless that would disturb a run that is being overwritten."""
        assert self.folder is not None
        if self.folder.holds_run:
            return
        record = {
            "status": "failed",
            "rounds": 0,
            "attempts": self.attempts,
            "recoveries": self.recoveries,
            "seconds": self.stopwatch.so_far(),
            "error": self._error,
        }
        self.folder.write_record(record)
        self._report(record, None)

    def finish(self, booster: xgboost.Booster) -> None:
        if self.folder is not None:
            self._try_to_write(self.snapshot)
            self.folder.write_configuration(self._configuration())  # A resumed run may have more rounds.
            self.folder.write_model(booster)
            self._model_is_written = True
            self.folder.write_record(record := self._record("finished", self.snapshot.history))
            self._report(record, booster)

    def report(self, booster: xgboost.Booster) -> str:
        return render_report(
            self._record("finished", self.snapshot.history), fingerprint.arguments(self._request), booster
        )

    def _report(self, record: dict[str, Any], booster: xgboost.Booster | None) -> None:
        try:
            if self.folder is not None:
                self.folder.write_report(render_report(record, fingerprint.arguments(self._request), booster))
        except DaskGBMError as error:
            warnings.warn(f"The run has no report. {error}", stacklevel=1)

    def _write(self, status: str, progress: Snapshot) -> None:
        if self.folder is None or self.plan is None or self.survey is None or self.was_finished:
            return
        began, history = time.monotonic(), progress.history
        self._due = began + CHECKPOINT_SECONDS
        if history.rounds > self._saved_rounds:
            state = {"format": FORMAT, "arguments": fingerprint.arguments(self._request), "history": asdict(history)}
            members = {STATE: json.dumps(state | self._sampled_config()).encode(), _SURVEY: self._survey_json}
            if progress.model:
                members[self._booster] = progress.model
            if self._init_model:
                members[_INIT_MODEL] = self._init_model
            self.folder.write_checkpoint(history.rounds, members)
            self._saved_rounds = history.rounds
        self.folder.write_record(self._record(status, history))
        self._due = max(self._due, began + min(_CHECKPOINT_FACTOR * (time.monotonic() - began), _MOST_SECONDS))

    def _configuration(self) -> bytes:
        return render_run_yaml(self._request, self.plan.resample_fraction if self.plan else None)

    def _sampled_config(self) -> dict[str, Any]:
        assert self.plan is not None
        return {
            "id": self.id,
            "attempts": self.attempts,
            "recoveries": self.recoveries,
            "peak_ram_bytes": self.ram_peaks,
            "peak_vram_bytes": self.vram_peaks,
            "plan": plan_to_json(self.plan),
        }

    def _record(self, status: str, history: History) -> dict[str, Any]:
        assert self.plan is not None
        return {
            "status": status,
            "overwrite": self._overwrite,
            "xgboost": xgboost.__version__,
            "rows": self.plan.rows,
            "unlabelled_rows": self.plan.unlabelled_rows,
            "rounds": history.rounds,
            "tier": self.plan.tier,
            "device": self.plan.device,
            "workers": sum(worker.rows > 0 for worker in self.plan.workers),
            "best_iteration": history.best_iteration,
            "best_score": history.best_score,
            "history": history.scores,
            "seconds": self.stopwatch.so_far(),
            "error": self._error,
            **self._sampled_config(),
        }

    def _refusal(self, reason: str) -> InputError:
        if self.folder is None:
            return InputError(f"The data changed during the run: {reason}.")
        return InputError(
            f"{self.folder.url} already holds a run that cannot go on like this: {reason}. "
            "Choose another folder, or use --overwrite to start again."
        )
