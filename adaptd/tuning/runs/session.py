"""`adaptd tune` from start to end: its folder, its workers, its daemon and what it keeps."""

import fcntl
import hashlib
import json
import logging
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from adaptd.client import Client
from adaptd.client.transfer import export_values
from adaptd.client.transfer.whole_file import whole_file
from adaptd.protocol import wire
from adaptd.protocol.errors import AdaptdError, Invalid, quoted
from adaptd.schema import requests
from adaptd.schema.sets import SetSpec
from adaptd.tuning.options import Options
from adaptd.tuning.runs.daemon_access import own_daemon, shown_in_monitors, tunable_status
from adaptd.tuning.runs.journal import Journal
from adaptd.tuning.runs.loop import TuningLoop
from adaptd.tuning.runs.report import trials
from adaptd.tuning.search.search import Search
from adaptd.tuning.set_status import SetStatus
from adaptd.tuning.workers.local_worker import LocalWorker
from adaptd.tuning.workers.pool import Pool
from adaptd.tuning.workers.rollout import FunctionName

log = logging.getLogger("adaptd")

JOURNAL, BEST, TRIALS, PLOT, DAEMON_STATE = "tune.journal", "best.json", "trials.jsonl", "cost.png", "tune-daemon"
_KEEP_EVERY = 2.0  # seconds between two snapshots of the best values
_METHODS_VERSION = 3  # raise it when a change makes the searches propose other steps


@dataclass
class Tuning:
    """One run, with the options of `adaptd tune`. Even if `tune` raises, `run` says how far it got."""

    name: str
    spec: SetSpec
    function_name: FunctionName
    options: Options
    rollouts: int
    folder: Path
    snapshot: str = "best"
    workers: int | None = None
    ray: str | None = None
    timeout: float | None = None
    restart: bool = False
    edited: bool = False

    def __post_init__(self) -> None:
        requests.OfSnapshot.check({"set": self.name, "name": self.snapshot}, "--snapshot")
        if self.timeout is not None and not 0 < self.timeout <= 1e6:
            raise Invalid(f"--timeout is in seconds, above 0 and at most 1e6, not {self.timeout:g}")
        if self.rollouts < (least := (self.options.per_step or self.options.width) + 2):
            raise Invalid(f"the start and one step take {least} rollouts; raise --rollouts")
        self.run: TuningLoop | None = None
        self.workers_lost, self.has_kept = 0, False
        self._kept_at = -math.inf

    def tune(self, client: Client | None = None, on_progress: Callable[[int], None] = lambda _: None) -> TuningLoop:
        """Runs or resumes the search, from the set on `client`'s daemon, or else on a daemon of its own."""
        with ExitStack() as stack:
            journal = stack.enter_context(self._journal())
            pool = stack.enter_context(self._pool())
            source = pool.source()
            daemon = client or stack.enter_context(own_daemon(self.folder / DAEMON_STATE, self.name))
            status = self._resume_or_begin(journal, source, tunable_status(daemon, self.name, self.spec))
            search = Search(status.space(), self.options)
            show = stack.enter_context(shown_in_monitors(client, self.name, search.space)) if client else None

            def progress(rollouts: int) -> None:
                if rollouts == len(search.record) and run.has_caught_up:  # between two steps
                    if show:
                        show(search.space.values(search.best.point), search.best.cost)
                    if time.monotonic() - self._kept_at > _KEEP_EVERY:
                        self._keep(daemon, search)
                on_progress(rollouts)

            self.run = run = TuningLoop(search, self.rollouts, pool, journal, progress)
            try:
                run.run()
            finally:
                self.workers_lost = pool.lost
                if run.has_caught_up:
                    self._write_trials(run)
                    if run.steps:  # a run that could not even start must not replace an earlier one's snapshot
                        self._keep(daemon, search)
            if not client and self.has_kept:  # its own daemon may take the best values, since no robot reads it
                daemon.manage(self.name).restore(self.snapshot, immediate=True)
            return run

    def _keep(self, daemon: Client, search: Search) -> None:
        if search.record.least < math.inf:
            values = search.space.values(search.best.point)
            daemon.manage(self.name).snapshot(
                self.snapshot, search.space.layout.split(values), search.uncertainty_table()
            )
            export_values(daemon, self.name, self.folder / BEST, snapshot=self.snapshot, force=True)
            self.has_kept, self._kept_at = True, time.monotonic()

    def _write_trials(self, run: TuningLoop) -> None:
        with whole_file(self.folder / TRIALS, force=True) as file:
            file.writelines(f"{json.dumps(trial)}\n".encode() for trial in trials(run))

    @contextmanager
    def _journal(self) -> Iterator[Journal]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / JOURNAL).open("a+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise AdaptdError(f"another run is using {self.folder}; choose another --out") from None
            yield Journal(file)

    @contextmanager
    def _pool(self) -> Iterator[Pool]:
        with ExitStack() as stack:
            worker: Any = LocalWorker
            cpus = len(os.sched_getaffinity(0))
            if self.ray:
                from adaptd.tuning.workers.ray_worker import RayWorker, cluster

                worker, cpus = RayWorker, stack.enter_context(cluster(self.ray, self.function_name))
                if not (cpus or self.workers):
                    raise AdaptdError("the Ray cluster has no CPUs; add a node, or give --workers to wait for some")
            # A Jacobian has a rollout for each element, and a check has several for each seed.
            width = self.options.width
            most = max(width, min(self.spec.layout.size, 64), 3 * (self.options.checks or 0))
            if (self.workers or (cpus if self.ray else 0)) > width:
                log.warning("most steps have %d rollouts; raise --per-step to keep more workers busy", width)
            yield stack.enter_context(
                Pool(partial(worker, self.function_name), min(self.workers or cpus, most), self.timeout)
            )

    def _resume_or_begin(self, journal: Journal, source: str, status: SetStatus) -> SetStatus:
        """Refuses a journal of a run with other settings. Returns `status` with the values that the run began at."""
        if self.restart or not (journal.has_results or journal.settings.get("version") != _METHODS_VERSION):
            journal.clear()
        options, start = self.options, journal.settings.get("start", status.values)
        settings = {
            "version": _METHODS_VERSION,
            "set": self.name,
            "config": hashlib.sha256(wire.pack(self.spec.table())).hexdigest(),
            "function": str(self.function_name),
            "--seed": options.seed,
            "--method": options.method,
            "--per-step": options.per_step,
            "--sigma": options.sigma,
            "--checks": options.checks,
            "choice of bounds or frozen elements": hashlib.sha256(status.limits()).hexdigest(),
            "source": source,
        }
        changed = [key for key, value in settings.items() if journal.settings and journal.settings.get(key) != value]
        way_out = "give --restart to discard it, or choose another --out"
        if changed == ["source"] and not self.edited:
            edited = f"the file of {quoted(self.function_name)} was edited since the run in {self.folder}"
            raise AdaptdError(f"{edited}; give --edited if its costs are the same, or --restart if not")
        if changed and changed != ["source"]:
            raise AdaptdError(f"{self.folder} holds a run with another {changed[0]}; {way_out}")
        if not np.array_equal(start, status.values):
            log.warning("the set has moved since this run began; --restart would start from its present values")
        journal.describe({**settings, "start": start})
        return status._replace(values=start)
