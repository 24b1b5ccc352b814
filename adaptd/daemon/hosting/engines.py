"""Starts the two engines: one for small sets, and one whose large frames cannot delay them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import zmq

from adaptd.daemon.security.listener import Listener
from adaptd.engine import realtime
from adaptd.engine.engine import Engine, Job
from adaptd.engine.records import JobKind
from adaptd.protocol.endpoints import engine_ports
from adaptd.protocol.limits import MAX_LARGE_FRAME_BYTES, MAX_SMALL_FRAME_BYTES, SUBSCRIPTION_BYTES

# How many inputs, answers and publications may wait for each peer, by whether the engine is the large one.
_QUEUES = {False: (1000, 1024, 256), True: (2, 8, 4)}


class Engines:
    def __init__(
        self,
        listener: Listener,
        cpu: int | None,
        priority: int | None,
        on_failure: Callable[[BaseException], None],
        stack: ExitStack,
    ) -> None:
        self._listener, self._cpu, self._priority = listener, cpu, priority
        self.realtime_attempts: list[realtime.Attempt] = []
        self._bound: dict[bool, tuple[zmq.Socket, zmq.Socket]] = {}  # by whether they are the large engine's
        self.small = Engine("small", partial(self._sockets, False), on_failure)
        stack.callback(self.small.stop)
        self.large = Engine("large", partial(self._sockets, True), on_failure)
        stack.callback(self.large.stop)

    def __iter__(self) -> Iterator[Engine]:
        return iter((self.small, self.large))

    def close_inputs(self) -> None:
        """Comes before the last save, so that no step is answered and then lost."""
        for engine in self:
            engine.run([Job(JobKind.CLOSE_INPUTS)])

    def bind_again(self) -> None:
        """Binds anew each socket whose file has been deleted."""
        for engine, sockets in ((self.small, self._bound[False]), (self.large, self._bound[True])):
            for socket in filter(self._listener.is_unreachable, sockets):
                engine.interrupt_for(partial(self._listener.bind_again, socket))

    @contextmanager
    def _sockets(self, large: bool) -> Iterator[tuple[zmq.Socket, zmq.Socket]]:
        if large:
            realtime.yield_to_others()
        else:
            self.realtime_attempts += realtime.prepare_thread(self._cpu, self._priority)
        (port_in, port_out), (inputs, answers, publications) = engine_ports(large), _QUEUES[large]
        # Above the limit, so that a frame somewhat too long gets a refusal rather than a closed connection.
        longest = MAX_LARGE_FRAME_BYTES + 2**20 if large else 2 * MAX_SMALL_FRAME_BYTES
        with self._listener.context(port_in, port_out) as context:
            bind = partial(self._listener.bind, context)
            with (
                bind(zmq.ROUTER, port_in, maxmsgsize=longest, rcvhwm=inputs, sndhwm=answers) as router,
                bind(
                    zmq.XPUB, port_out, maxmsgsize=SUBSCRIPTION_BYTES, sndhwm=publications, xpub_verbose=1
                ) as publisher,
            ):
                self._bound[large] = router, publisher
                yield router, publisher
