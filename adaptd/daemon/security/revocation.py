"""Takes away the streams and the shared memory that a revoked key has open."""

import logging

from adaptd.daemon.hosting.sharing import Sharing
from adaptd.daemon.security.listener import Listener
from adaptd.protocol.errors import Invalid

log = logging.getLogger("adaptd")

INTERVAL = 0.5


def enforce(listener: Listener, sharing: Sharing) -> None:
    if listener.keyring is None:
        return
    # Before the grants are read, or a key that is granted and used in between would look revoked.
    in_use = [(one, one.keys) for connections in listener.streams.values() for one in connections.all()]
    try:
        granted = listener.keyring.grants()
    except Invalid:  # a damaged file admits nobody new, but must not cut off a robot
        return
    sharing.keep_only(granted)
    if revoked := [connection for connection, keys in in_use if not keys <= granted.keys()]:
        log.warning("a key was revoked; closing its %s connection(s)", len(revoked))
    for connection in revoked:
        connection.cut()
