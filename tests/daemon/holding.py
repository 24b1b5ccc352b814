"""For tests of what happens while one of the daemon's threads is in the middle of something."""

import threading
from contextlib import contextmanager

import pytest
import zmq

from adaptd.protocol.endpoints import Port


@contextmanager
def held(owner, name):
    """Calls of `owner.name` wait until the block ends. Gives an event for the first of them."""
    entered, released, original = threading.Event(), threading.Event(), getattr(owner, name)

    def waiting(*arguments, **keywords):
        entered.set()
        released.wait(120)
        return original(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, waiting)
        try:
            yield entered
        finally:
            released.set()


@contextmanager
def peer_of(client):
    with client.dialer.dial(zmq.DEALER, Port.CONTROL, rcvtimeo=60_000) as peer:
        yield peer
