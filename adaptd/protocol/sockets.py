"""Socket options that both ends of every connection need."""

import zmq

from adaptd.protocol.endpoints import Endpoint

_DEAD_AFTER_MS = 3000


def new_socket(context: zmq.Context, kind: int, endpoint: Endpoint, **options: int | bytes) -> zmq.Socket:
    """`options` are named as pyzmq's socket attributes."""
    socket = context.socket(kind)
    socket.linger = 0
    socket.ipv6 = endpoint.is_ipv6
    # TCP's own checks find a cut link. ZMTP heartbeats can abort the process when a queue is full.
    socket.tcp_keepalive = socket.tcp_keepalive_idle = socket.tcp_keepalive_intvl = 1
    socket.tcp_keepalive_cnt = 3
    socket.tcp_maxrt = socket.connect_timeout = _DEAD_AFTER_MS
    for name, value in options.items():
        setattr(socket, name, value)
    return socket
