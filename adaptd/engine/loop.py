"""The engine's loop: publish what is due, take input, run jobs, sleep."""

from numba import types

from adaptd.engine.inputs import keeps_polling, read_before_publishing, read_channels, read_socket, stop_listening
from adaptd.engine.intake import tick
from adaptd.engine.jobs import run_jobs
from adaptd.engine.publishing import greet_subscribers, publish_due
from adaptd.engine.records import MAX_EPOLL_EVENTS, engine_at, epoll_event_at
from adaptd.native import foreign
from adaptd.native.jit import Kernel, PythonKernel, compiled
from adaptd.native.memory import Address, Record, call, location
from adaptd.native.system import set_alarm

_CHANNEL_POLL_INTERVAL = 10_000_000  # nanoseconds that a pushed frame waits in a channel, at most
_SPIN = 10_000  # nanoseconds of polling the channels between two calls of epoll_wait


@compiled
def _poll_channels(engine: Record) -> bool:
    """Reads the channels, and goes on polling them briefly after a `step`. False once the engine may sleep."""
    found = read_channels(engine)
    if not engine.listen_until:
        return found
    until = min(engine.now + _SPIN, engine.next_deadline)
    while tick(engine) < min(until, engine.listen_until):
        read_channels(engine)
    if engine.now >= engine.listen_until:
        stop_listening(engine)
    return True


@compiled
def _wait(engine: Record, sleep: bool) -> None:
    """Every descriptor is edge-triggered, so none has to be read."""
    if sleep:
        alarm = engine.next_deadline
        if engine.channel_count:
            alarm = min(alarm, (engine.now // _CHANNEL_POLL_INTERVAL + 1) * _CHANNEL_POLL_INTERVAL)
        if alarm != engine.alarm:
            engine.alarm = alarm
            set_alarm(engine.timer, alarm, engine.times)
    for index in range(foreign.epoll_wait(engine.epoll, engine.events, MAX_EPOLL_EVENTS, -1 if sleep else 0)):
        fd = epoll_event_at(engine.events, index).fd
        engine.inputs_ready |= fd == engine.inputs_fd
        engine.outputs_ready |= fd == engine.outputs_fd
        if fd == engine.doorbell:
            engine.jobs_left = engine.job_count


def _jobs(address: Address) -> int:
    run_jobs(engine_at(address))
    return 0


def _pause(address: Address) -> int:
    engine = engine_at(address)
    if tick(engine) >= engine.next_deadline:
        publish_due(engine)
    return 0


def _serve(address: Address, jobs: Address) -> None:
    engine = engine_at(address)
    for message in (engine.sender, engine.incoming, engine.outgoing):
        foreign.zmq_msg_init(location(message))
    sleep = False
    while not engine.stopping:
        if tick(engine) >= engine.next_deadline:
            if sleep and not engine.closing:  # an engine that stayed awake has only just read the channels
                read_before_publishing(engine)
            publish_due(engine)
        engine.inputs_ready &= not engine.closing
        if engine.inputs_ready:
            read_socket(engine)
        channels_busy = engine.channel_count > 0 and not engine.closing and _poll_channels(engine)
        if engine.jobs_left:
            call(jobs, (address,))
        if engine.outputs_ready:
            greet_subscribers(engine)
        busy = channels_busy or engine.inputs_ready or engine.outputs_ready or engine.jobs_left > 0
        sleep = not (busy or keeps_polling(engine) or engine.stopping) and engine.now < engine.next_deadline
        _wait(engine, sleep)
    for message in (engine.sender, engine.incoming, engine.outgoing):
        foreign.zmq_msg_close(location(message))


JOBS = Kernel("engine_jobs", types.int64(types.int64), _jobs)
PAUSE = Kernel("engine_pause", types.int64(types.int64), _pause)
SERVE = PythonKernel("engine_serve", types.void(types.int64, types.int64), _serve, blocks=True)
