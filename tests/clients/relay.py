"""Stands between a client and a daemon, and alters what the daemon says."""

import threading

import numpy as np
import zmq

from adaptd.protocol import wire
from adaptd.protocol.endpoints import Endpoint, Port
from adaptd.protocol.frames import OUTPUT_RECORD


class Relay:
    """`hello` replaces fields of that reply. `clock_loss` is nanoseconds that the daemon's clock seems to have lost."""

    def __init__(self, daemon_endpoint, folder):
        self.endpoint, self.hello, self.clock_loss = f"ipc://{folder}", {}, 0
        self._daemon, self._own = Endpoint.parse(daemon_endpoint), Endpoint.parse(self.endpoint)
        self.hellos = 0
        folder.mkdir()
        for name in ("small_in", "large_in", "large_out", "shared"):
            (folder / name).symlink_to(self._daemon.folder / name)
        self._stopping, self._thread = False, threading.Thread(target=self._run)

    def _reply(self, frames):
        reply = wire.unpack(frames[-1])
        self.hellos += "role" in reply
        if "stamp" in reply:
            reply["stamp"] -= self.clock_loss
        return [*frames[:-1], wire.pack(reply | self.hello if "role" in reply else reply)]

    def _publication(self, frames):
        frame = bytearray(frames[0])
        np.frombuffer(frame, OUTPUT_RECORD, 1)["stamp"] -= self.clock_loss
        return [frame]

    def _run(self):
        context, poller, routes = zmq.Context(), zmq.Poller(), {}
        front, values, source = context.socket(zmq.ROUTER), context.socket(zmq.XPUB), context.socket(zmq.XSUB)
        front.bind(self._own.address(Port.CONTROL))
        values.bind(self._own.address(Port.SMALL_OUT))
        source.connect(self._daemon.address(Port.SMALL_OUT))
        for socket in (front, values, source):
            poller.register(socket, zmq.POLLIN)
        while not self._stopping:
            for socket, _ in poller.poll(20):
                frames = socket.recv_multipart()
                if socket is values:
                    source.send_multipart(frames)
                elif socket is source:
                    values.send_multipart(self._publication(frames))
                elif socket is front:
                    if frames[0] not in routes:
                        routes[frames[0]] = context.socket(zmq.DEALER)
                        routes[frames[0]].connect(self._daemon.address(Port.CONTROL))
                        poller.register(routes[frames[0]], zmq.POLLIN)
                    routes[frames[0]].send(frames[1])
                else:
                    client = next(client for client, route in routes.items() if route is socket)
                    front.send_multipart(self._reply([client, *frames]))
        context.destroy(linger=0)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping = True
        self._thread.join()
