"""Queues inputs in front of a channel's ring, so that a burst may be as long as over ZeroMQ."""

import queue
import threading
import time

from adaptd.client.channel import FULL_RING_NAP, Doorbell, RingWriter
from adaptd.client.link import Frame
from adaptd.protocol.frames import INPUT_BYTES


class Outbox:
    """The ring holds 1 MiB, which is only eight gradients of 16,000 elements.

    What does not fit in the ring waits in a backlog, which a thread moves to the ring. The ring takes one writer at
    a time, so while there is a backlog the caller only adds to it.
    """

    def __init__(self, ring: RingWriter, doorbell: Doorbell, queue_length: int) -> None:
        self._ring, self._doorbell, self._queue_length = ring, doorbell, queue_length
        self.wakes_engine = True  # False where the engine wakes soon enough by itself
        self._backlog: queue.SimpleQueue[tuple[bytes, Frame] | None] = queue.SimpleQueue()
        self._queued = self._forwarded = 0  # frames so far; the caller counts the first, and the thread the second

    def push(self, header: bytes, payload: Frame) -> bool:
        if self._queued != self._forwarded or not self._ring.put(header, payload):
            return self._add_to_backlog(header, payload)
        if self.wakes_engine:
            self._doorbell.ring()
        return True

    def put(self, header: bytes, payload: Frame) -> bool:
        """Straight into the ring, if there is room and nothing would be overtaken."""
        return self._queued == self._forwarded and self._ring.put(header, payload)

    def has_backlog(self) -> bool:
        return self._queued != self._forwarded

    def is_empty(self) -> bool:
        return not self.has_backlog() and self._ring.is_empty()

    def close(self) -> None:
        """Ends the thread. Close the doorbell first, so that it gives up on a ring that stays full."""
        self._backlog.put(None)

    def _add_to_backlog(self, header: bytes, payload: Frame) -> bool:
        in_ring = self._ring.size // (INPUT_BYTES + len(payload))
        if in_ring + self._queued - self._forwarded >= self._queue_length:
            return False
        if not self._queued:
            threading.Thread(target=self._forward, name="adaptd-backlog", daemon=True).start()
        frame = header, bytes(payload)
        self._queued += 1
        self._backlog.put(frame)
        return True

    def _forward(self) -> None:
        while frame := self._backlog.get():
            while not self._ring.put(*frame):
                if self._doorbell.is_closed():
                    return
                self._doorbell.ring()
                time.sleep(FULL_RING_NAP)
            self._doorbell.ring()
            self._forwarded += 1
