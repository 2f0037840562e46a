"""The driver: it has the data surveyed, plans, starts the ranks, and keeps the history and the model."""

from dataclasses import replace
from typing import Any

from distributed import Client

from daskgbm.cluster.crew import Crew
from daskgbm.cluster.tracker import tracker
from daskgbm.events import Listener, notice
from daskgbm.model.export import export
from daskgbm.model.run_folder import RunFolder
from daskgbm.planning.plan import Plan, plan_json
from daskgbm.planning.planner import Schedule, schedule
from daskgbm.streaming.matrix import passes
from daskgbm.training import study, surveying
from daskgbm.training.history import History
from daskgbm.training.labels import with_classes
from daskgbm.training.rank import Orders, RankJob, Round, run_rank
from daskgbm.training.request import Request
from daskgbm.training.resources import choose_device, measure
from daskgbm.training.result import Result
from daskgbm.training.study import Study


class Driver:
    def __init__(self, client: Client, request: Request, listener: Listener, folder: RunFolder | None = None) -> None:
        self._client, self._request, self._listener, self._folder = client, request, listener, folder
        self._history = History(request.patience)
        self._model: bytes | None = None
        self._peaks: dict[str, int] = {}

    def plan(self) -> Plan:
        with Crew(self._client, self._request.scratch) as crew:
            return self._prepare(crew, spills=False)[1].plan

    def train(self) -> Result:
        with Crew(self._client, self._request.scratch) as crew:
            surveyed, scheduled = self._prepare(crew, spills=True)
            plan = scheduled.plan
            if self._folder is not None:
                self._folder.begin()
            self._record("running", plan)
            try:
                self._attempt(crew, surveyed, scheduled)
            except BaseException as error:
                self._record("interrupted" if isinstance(error, KeyboardInterrupt) else "failed", plan)
                raise
        assert self._model is not None
        history = self._history
        booster = export(self._model, surveyed.layout, self._request.datasets[0].text, history.kept_rounds)
        if history.patience is not None and history.best_iteration is not None:
            booster.set_attr(best_iteration=str(history.best_iteration), best_score=str(history.best_score))
        if self._folder is not None:
            self._folder.write_model(booster)
        self._record("finished", plan)
        return Result(booster, history.scores, plan)

    def _prepare(self, crew: Crew, *, spills: bool) -> tuple[Study, Schedule]:
        request = self._request
        sources = [surveying.open_source(crew, spec, surveying.find_files(crew, spec)) for spec in request.datasets]
        device = choose_device(crew, request.settings.device)
        workers = measure(crew, device, request.limits)
        surveyed = study.conduct(crew, workers, sources, request.settings, spills, self._listener)
        scheduled = schedule(surveyed.workload(request.settings, device), workers, request.tier)
        plan = replace(scheduled.plan, unlabelled_rows=surveyed.tables[0].unlabelled_rows, columns=surveyed.columns())
        return surveyed, replace(scheduled, plan=plan)

    def _attempt(self, crew: Crew, surveyed: Study, scheduled: Schedule) -> None:
        request, plan = self._request, scheduled.plan
        self._listener.planned(plan)
        rows = sum(table.rows for table in surveyed.tables)
        self._listener.begin("Reading", rows * passes(plan.device, plan.tier))
        rendezvous = crew.afterwards.enter_context(tracker(self._client, len(scheduled.shards)))
        orders = Orders(
            rendezvous=rendezvous,
            settings=with_classes(request.settings, surveyed.layout.classes),
            device=plan.device,
            tuning=scheduled.tuning,
            layout=surveyed.layout,
            bins=surveyed.bins,
            evals=request.evals,
            rounds=request.rounds,
            history=self._history,
            model=self._model,
        )
        jobs = {}
        for rank, shard in enumerate(scheduled.shards):
            shares = (table.share.narrowed(own) for table, own in zip(surveyed.tables, shard.splits, strict=True))
            jobs[shard.worker.address] = RankJob(rank, shard, tuple(shares), orders)
        peaks = crew.run(run_rank, jobs, self._hear)
        self._peaks = {shard.worker.name: peaks[shard.worker.address] for shard in scheduled.shards}

    def _hear(self, news: int | str | Round) -> None:
        if isinstance(news, int):
            self._listener.advance(news)
        elif isinstance(news, str):
            notice(news)
        else:
            self._history.add(news.scores)
            self._model = news.model or self._model
            self._listener.boosted(self._history.rounds - 1, self._request.rounds, news.scores)

    def _record(self, status: str, plan: Plan) -> None:
        if self._folder is None:
            return
        history = self._history
        record: dict[str, Any] = {
            "status": status,
            "rows": plan.rows,
            "unlabelled_rows": plan.unlabelled_rows,
            "rounds": history.rounds,
            "tier": plan.tier,
            "device": plan.device,
            "workers": sum(worker.rows > 0 for worker in plan.workers),
            "attempts": 1,
            "best_iteration": history.best_iteration,
            "best_score": history.best_score,
            "history": history.scores,
            "peak_ram_bytes": self._peaks,
            "plan": plan_json(plan),
        }
        self._folder.write_record(record)
