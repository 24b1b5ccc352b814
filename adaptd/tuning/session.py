"""`adaptd tune` from start to end: its folder, its workers, its daemon and what it keeps."""

import fcntl
import hashlib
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

from adaptd.client import Client
from adaptd.client.transfer import export_values
from adaptd.protocol import requests, wire
from adaptd.protocol.errors import AdaptdError, Invalid, quoted
from adaptd.protocol.sets import SetSpec
from adaptd.tuning.journal import Journal
from adaptd.tuning.pairs import checked_sigma
from adaptd.tuning.rollout import Target
from adaptd.tuning.run import CHECKS_AT_ONCE, PER_STEP_WITH_COST, Check, History, Plan, Run
from adaptd.tuning.tuned_set import TunedSet, offline, own_daemon
from adaptd.tuning.workers import LocalWorker, Pool

log = logging.getLogger("adaptd")

JOURNAL, BEST, PLOT, DAEMON_STATE = "tune.journal", "best.json", "cost.png", "tune-daemon"
_KEEP_EVERY = 2.0  # seconds between two snapshots of the best values


@dataclass
class Tuning:
    """One run, with the options of `adaptd tune`. However `run` ends, `history` says how far it got."""

    name: str
    spec: SetSpec
    target: Target
    plan: Plan
    folder: Path
    snapshot: str = "best"
    workers: int | None = None
    ray: str | None = None
    timeout: float | None = None
    restart: bool = False
    edited: bool = False

    def __post_init__(self) -> None:
        requests.OfSnapshot.check({"set": self.name, "name": self.snapshot}, "--snapshot")
        checked_sigma(self.plan.sigma)
        if self.timeout is not None and not 0 < self.timeout <= 1e6:
            raise Invalid(f"--timeout is in seconds, above 0 and at most 1e6, not {self.timeout:g}")
        if self.plan.rollouts < (least := (self.plan.per_step or PER_STEP_WITH_COST) + 2 * self.plan.checks):
            raise Invalid(f"one step and its checks take {least} rollouts; raise --rollouts")
        self.history, self.workers_lost = History(), 0
        self._kept: Check | None = None
        self._kept_at = -math.inf

    def run(self, client: Client | None = None, on_progress: Callable[[int], None] = lambda _: None) -> None:
        """On `client`'s daemon, or else on one of its own."""
        with ExitStack() as stack:
            journal = stack.enter_context(self._journal())
            pool = stack.enter_context(self._pool())
            self._agree(journal, pool.source())
            spec = self.spec if client else offline(self.spec)
            daemon = client or stack.enter_context(own_daemon(self.folder / DAEMON_STATE, self.name))
            tuned = TunedSet(daemon, self.name, spec, self.plan.sigma)

            def progress(rollouts: int) -> None:
                if time.monotonic() - self._kept_at > _KEEP_EVERY and run.has_caught_up:
                    self._keep(daemon, tuned)
                on_progress(rollouts)

            run = Run(self.plan, tuned, pool, journal, progress)
            self.history = run.history
            try:
                run.run()
            finally:
                self.workers_lost = pool.lost
                if run.has_caught_up:
                    self._keep(daemon, tuned)

    @property
    def has_kept(self) -> bool:
        return self._kept is not None

    def summary(self) -> dict[str, Any]:
        history = self.history
        assert history.best is not None
        return {
            "set": self.name,
            "rollouts": len(history.costs),
            "resumed": history.resumed,
            "failed": history.failed,
            "workers_lost": self.workers_lost,
            "steps": history.steps,
            "first_cost": history.checks[0].cost,
            "best_cost": history.best.cost,
            "best": self.spec.layout.split(history.best.values),
            "checks": [{"rollouts": check.rollouts, "cost": check.cost} for check in history.checks],
            "snapshot": self.snapshot,
            "file": str(self.folder / BEST),
        }

    def _keep(self, daemon: Client, tuned: TunedSet) -> None:
        best = self.history.best
        if best and best is not self._kept:
            tuned.opened.snapshot(self.snapshot, tuned.layout.split(best.values))
            export_values(daemon, self.name, self.folder / BEST, snapshot=self.snapshot, force=True)
            self._kept, self._kept_at = best, time.monotonic()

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
                from adaptd.tuning.ray_workers import RayWorker, cluster

                worker, cpus = RayWorker, stack.enter_context(cluster(self.ray, self.target))
                if not (cpus or self.workers):
                    raise AdaptdError("the Ray cluster has no CPUs; add a node, or give --workers to wait for some")
            most = (self.plan.per_step or PER_STEP_WITH_COST) + self.plan.checks * CHECKS_AT_ONCE
            if (self.workers or 0) > most or (self.ray and not self.workers and cpus > most):
                log.warning("only %d rollouts can run at once; raise --per-step to use more workers", most)
            yield stack.enter_context(Pool(partial(worker, self.target), min(self.workers or cpus, most), self.timeout))

    def _agree(self, journal: Journal, source: str) -> None:
        """Outcomes of one run must never be taken for another's."""
        plan = self.plan
        settings = {
            "set": self.name,
            "config": hashlib.sha256(wire.pack(self.spec.table())).hexdigest(),
            "function": str(self.target),
            "--seed": plan.seed,
            "--per-step": plan.per_step,
            "--sigma": plan.sigma,
            "--checks": plan.checks,
            "source": source,
        }
        if self.restart or not journal.has_results:
            journal.clear()
        changed = [key for key, value in journal.settings.items() if settings.get(key) != value]
        way_out = "give --restart to discard it, or choose another --out"
        if changed == ["source"] and not self.edited:
            edited = f"the file of {quoted(self.target)} was edited since the run in {self.folder}"
            raise AdaptdError(f"{edited}; give --edited if its costs are the same, or --restart if not")
        if changed and changed != ["source"]:
            raise AdaptdError(f"{self.folder} holds a run with another {changed[0]}; {way_out}")
        journal.describe(settings)
