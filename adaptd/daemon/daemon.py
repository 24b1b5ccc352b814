"""The daemon: its parts, started in order and stopped in reverse."""

import logging
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

import zmq
from typing_extensions import Self

from adaptd.daemon.control.chores import Chore
from adaptd.daemon.control.handlers import request_types
from adaptd.daemon.control.request_thread import RequestThread
from adaptd.daemon.control.server import ControlServer
from adaptd.daemon.hosting import engine_log
from adaptd.daemon.hosting.engines import Engines
from adaptd.daemon.hosting.registry import Registry
from adaptd.daemon.hosting.sharing import Sharing
from adaptd.daemon.hosting.trip_keeper import TripKeeper
from adaptd.daemon.recorder import trips
from adaptd.daemon.recorder.recorder import PAGING_INTERVAL, Recorder
from adaptd.daemon.requests.commands import Commands
from adaptd.daemon.requests.freezer import Freezer
from adaptd.daemon.requests.queries import Queries
from adaptd.daemon.requests.snapshots import SnapshotRequests
from adaptd.daemon.security import revocation
from adaptd.daemon.security.keyring import Keyring
from adaptd.daemon.security.listener import Listener, locked_folder
from adaptd.daemon.store.database import FILE_NAME, Database
from adaptd.daemon.store.machines import checked_machine
from adaptd.daemon.store.saver import Saver
from adaptd.daemon.store.startup import bring_up
from adaptd.daemon.telemetry.measuring.stream import SOCKET_OPTIONS, RecentEvents
from adaptd.daemon.telemetry.thread import TelemetryThread
from adaptd.engine import realtime
from adaptd.engine.engine import Job
from adaptd.engine.precompile import load_kernels
from adaptd.engine.records import JobKind
from adaptd.protocol.endpoints import Endpoint, Port
from adaptd.protocol.errors import AdaptdError, Invalid, listing
from adaptd.protocol.folders import keys_folder, user_path
from adaptd.protocol.limits import DEFAULT_MEMORY_BUDGET, MAX_MESSAGE_BYTES
from adaptd.schema.config import ConfigSource, load_config

log = logging.getLogger("adaptd")

PathLike = str | os.PathLike
_SOCKET_CHECK_INTERVAL = 0.5
# A freeze needs the GIL some twenty times, and by default a busy thread keeps it for 5 ms each time.
_SWITCH_INTERVAL = 0.0005


class Daemon:
    """Runs the daemon inside this process, for as long as a `with` block lasts.

    config: a TOML file's path, the same as a dict, or nothing
    endpoint: by default a new private folder; "tcp://127.0.0.1:0" picks free ports. See `.endpoint`
    state: the folder to save in; by default nothing outlives the daemon
    machine: the robot that this is. What was saved under another name is not served
    keys: a folder from "adaptd keys"; by default the user's own, where the endpoint needs keys
    group: a Unix group that may use the ipc sockets too
    cpu, priority, lock_memory: real-time requests; `.grants` says which were granted
    memory_budget: bytes for all sets, their flight recorders and shared memory together

    Meanwhile, Python switches threads at least every 0.5 ms, so that a busy one cannot hold a freeze up.
    """

    def __init__(
        self,
        config: ConfigSource = None,
        endpoint: str | None = None,
        state: PathLike | None = None,
        *,
        machine: str | None = None,
        keys: PathLike | None = None,
        group: str | None = None,
        cpu: int | None = None,
        priority: int | None = None,
        lock_memory: bool = False,
        memory_budget: int = DEFAULT_MEMORY_BUDGET,
    ) -> None:
        self.config = load_config(config)
        self.endpoint = endpoint or ""
        self.grants: list[realtime.Attempt] = []
        self.failure: BaseException | None = None
        self.failed = threading.Event()  # a thread that it cannot do without has died
        self._address = Endpoint.parse(endpoint) if endpoint else None
        self._state = None if state is None else user_path(state).absolute()
        self._machine = checked_machine(machine)
        self._keyring = _keyring(self._address, keys)
        self._group, self._cpu, self._priority = group, cpu, priority
        self._lock_memory, self._memory_budget = lock_memory, memory_budget
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(*([AdaptdError] if self.failure else [])):
            self._stack.close()
        if self.failure:
            raise AdaptdError(f"the daemon failed: {self.failure!r}") from self.failure

    def summary(self) -> str:
        names = [hosted.name for hosted in self._registry.all()]
        return f"{'set' if len(names) == 1 else 'sets'} {listing(names, 5)}" if names else "no sets yet"

    def ping(self) -> None:
        """Returns once both engines have gone round their loops."""
        for engine in self._engines:
            engine.run([Job(JobKind.PING)])

    def _start(self, stack: ExitStack) -> None:
        address = self._address or Endpoint.parse(f"ipc://{stack.enter_context(_private_folder())}")
        listener = Listener(address, self._keyring, self._group, stack)
        self.endpoint = str(listener.endpoint)
        with listener.starting():
            self._start_at(listener, stack)

    def _start_at(self, listener: Listener, stack: ExitStack) -> None:
        database = Database(self._claim_state(stack))
        stack.callback(database.close)
        load_kernels()

        self._engines = Engines(listener, self._cpu, self._priority, self._fail, stack)
        # Kept here, since the engines use its sets' memory until they have stopped.
        self._registry = registry = Registry(self._engines, self._memory_budget)
        saver = Saver(database, registry, self._machine)
        events = RecentEvents()
        saver.listeners.append(events.add)  # now, so that it gets the config edits that `bring_up` records
        registry.rings.sets_to_come = len(self.config.sets)
        bring_up(self.config, database, registry, saver)
        saver.start()
        stack.callback(saver.stop)
        if saver.trip_notes:
            keeper = stack.enter_context(closing(TripKeeper(registry, saver, saver.trip_notes)))
            self._spawn("adaptd-notes", keeper.run, keeper.stop, stack)
        reader, writer = (stack.enter_context(ThreadPoolExecutor(1, f"adaptd-{job}")) for job in ("inputs", "trips"))
        self._recorder = Recorder(registry, self._keyring, self._state, reader, writer)
        saver.listeners.append(self._recorder.note)
        self._engine_log = engine_log.EngineLog(registry, saver)
        stack.callback(self._engine_log.update)  # so that a guard's trip just before the stop reaches the history
        stack.callback(self._engines.close_inputs)

        self.grants = self._engines.realtime_attempts + ([realtime.lock_memory()] if self._lock_memory else [])
        for grant in self.grants:
            verdict, level = ("granted", logging.INFO) if grant.granted else ("not granted", logging.WARNING)
            log.log(level, "%s %s: %s", grant.what, verdict, grant.detail)
        self._start_control(listener, registry, saver, events, stack)

    def _start_control(
        self, listener: Listener, registry: Registry, saver: Saver, events: RecentEvents, stack: ExitStack
    ) -> None:
        facts = {"endpoint": self.endpoint, "realtime": {grant.what: asdict(grant) for grant in self.grants}}
        context = stack.enter_context(listener.context(Port.TELEMETRY))
        options = {"maxmsgsize": MAX_MESSAGE_BYTES, "rcvhwm": 4, "sndhwm": 64}
        if listener.endpoint.is_local:
            # A small buffer breaks a long reply into short writes, between which other clients get theirs.
            options["sndbuf"] = 2**14
        socket = stack.enter_context(listener.bind(context, zmq.ROUTER, Port.CONTROL, **options))
        sharing = Sharing(listener, registry)
        stack.callback(sharing.close)
        worker = stack.enter_context(ThreadPoolExecutor(1, "adaptd-worker"))
        stream = stack.enter_context(listener.bind(context, zmq.XPUB, Port.TELEMETRY, **SOCKET_OPTIONS))
        telemetry = TelemetryThread(
            stream, registry, saver, events, stack.enter_context(ThreadPoolExecutor(1, "adaptd-capture"))
        )
        queries = Queries(registry, sharing, saver, telemetry, worker, facts)
        chores = [
            Chore(sharing.serve, 0.5, sharing.fileno()),
            Chore(self._recorder.page_in, PAGING_INTERVAL),
            Chore(self._engine_log.update, engine_log.INTERVAL),
            Chore(lambda: revocation.enforce(listener, sharing), revocation.INTERVAL),
        ]
        request_thread = RequestThread()
        packer = stack.enter_context(ThreadPoolExecutor(1, "adaptd-packer"))
        freezer = Freezer(registry, saver, request_thread, stack.enter_context(ThreadPoolExecutor(1, "adaptd-freezer")))
        handlers = request_types(queries, freezer, Commands(registry, sharing, saver, freezer), self._recorder)
        handlers |= SnapshotRequests(registry, saver).in_store_thread()
        handlers |= {op: freezer.overtakable(handlers[op]) for op in ("restore", "rollback")}

        def listen_again() -> None:
            if listener.reclaim():
                request_thread.submit_chore(sharing.bind_again)
                request_thread.submit_chore(self._engines.bind_again)
                listener.bind_again(socket)

        chores.append(Chore(listen_again, _SOCKET_CHECK_INTERVAL, uses_socket=True))
        server = ControlServer(socket, self._keyring, handlers, request_thread, packer, chores)
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(min(sys.getswitchinterval(), _SWITCH_INTERVAL))
        run_telemetry = partial(telemetry.run, queries.about_daemon, partial(listener.bind_again, stream))
        self._spawn("adaptd-telemetry", run_telemetry, telemetry.stop, stack)
        self._spawn("adaptd-requests", request_thread.run, request_thread.stop, stack)
        self._spawn("adaptd-control", server.run, server.stop, stack)

    def _spawn(self, name: str, run: Callable[[], None], stop: Callable[[], None], stack: ExitStack) -> None:
        def run_or_fail() -> None:
            try:
                run()
            except BaseException as error:
                self._fail(error)

        thread = threading.Thread(target=run_or_fail, name=name, daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop)

    def _fail(self, error: BaseException) -> None:
        log.critical("%s has died", threading.current_thread().name, exc_info=error)
        self.failure = self.failure or error
        self.failed.set()

    def _claim_state(self, stack: ExitStack) -> Path | None:
        if folder := self._state:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                is_own = all(p.name.startswith("state.") or p.name == trips.FOLDER_NAME for p in folder.iterdir())
                if folder.stat().st_uid == os.geteuid() and is_own:
                    with suppress(OSError):  # a read-only disk shows in the store's status
                        folder.chmod(0o700)
                taken = f"another daemon is saving in {folder}; choose another --state"
                # Where the sockets are in this same folder, the listener has locked it already.
                if not (self._address and self._address.folder == folder):
                    stack.enter_context(locked_folder(folder, taken))
            except OSError as error:
                raise AdaptdError(
                    f"cannot keep {FILE_NAME} in {folder}: {error.strerror}; choose another --state"
                ) from None
        return folder


def _private_folder() -> "tempfile.TemporaryDirectory[str]":
    """In /tmp if $TMPDIR is too long for the path of a socket."""
    return tempfile.TemporaryDirectory(prefix="adaptd-", dir=None if len(tempfile.gettempdir()) < 60 else "/tmp")


def _keyring(address: Endpoint | None, keys: PathLike | None) -> Keyring | None:
    if keys is None and (address is None or address.is_local):
        return None
    keyring = Keyring(keys_folder() if keys is None else keys)
    try:
        keyring.own_key()
    except Invalid as error:
        why = "" if keys else f"{address} can be reached from other machines, so it needs keys, but "
        raise Invalid(f"{why}{error}", "key") from None
    return keyring
