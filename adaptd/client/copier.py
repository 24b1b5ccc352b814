"""Copies long publications out of shared memory as they arrive, so that the control loop does not have to.

At 3 million elements, that takes `latest` from about 2 ms to 0.1 ms.
"""

import mmap
import threading
import weakref
from collections import deque

import numpy as np

from adaptd.client.channel import DoubleBufferReader
from adaptd.client.link import Frame
from adaptd.protocol.channel import BUFFERS, PUBLICATIONS, Geometry

_NAP = 0.2  # seconds of sleep between two looks at whether it is closed
_MOST_KEPT = 4  # arrays: one being filled, one ready, and two that the caller still reads


class Copier:
    """Stands in for the reader of the publications, with a thread that does the copying."""

    def __init__(self, memory: mmap.mmap, shape: Geometry) -> None:
        # One reader for the thread, and one for the caller.
        self._ahead, self._direct = (DoubleBufferReader(memory, PUBLICATIONS, BUFFERS, shape) for _ in range(2))
        self._ahead.memory = _RecycledCopies(memory)
        self._ready: deque[Frame] = deque(maxlen=1)
        self._arrived, self._is_closed = threading.Event(), False
        self._copy_newest()
        threading.Thread(target=self._run, name="adaptd-copy", daemon=True).start()

    def newest(self) -> Frame | None:
        if self._ahead.counter[0] > self._ahead.next_counter + 1:  # the thread is two frames behind
            self._ready.clear()
            return self._direct.newest()
        return self._ready.pop() if self._ready else None

    def sleep(self, seconds: float) -> None:
        self._arrived.clear()
        if not self._ready:
            self._arrived.wait(seconds)

    def close(self) -> None:
        self._is_closed = True
        self._ahead.wake()

    def _run(self) -> None:
        while not self._is_closed:
            self._ahead.sleep(_NAP)
            self._copy_newest()

    def _copy_newest(self) -> None:
        if frame := self._ahead.newest():
            self._ready.append(frame)
            self._arrived.set()


class _RecycledCopies:
    """Fills an array again once nothing refers to its last contents. Freeing it would hold the GIL for long."""

    def __init__(self, memory: mmap.mmap) -> None:
        self._memory = np.frombuffer(memory, np.uint8)
        # Each array, and a weak reference to a view of it. The view lives for as long as anyone holds its values.
        self._lent: deque[tuple[np.ndarray, weakref.ref[np.ndarray]]] = deque(maxlen=_MOST_KEPT)

    def __getitem__(self, part: slice) -> Frame:
        array = self._take_unused()
        if array is None or array.size != part.stop - part.start:
            array = np.empty(part.stop - part.start, np.uint8)
        np.copyto(array, self._memory[part])  # without the GIL
        self._lent.append((array, weakref.ref(view := array[:])))
        return view.data.toreadonly()

    def _take_unused(self) -> np.ndarray | None:
        for index, (array, view) in enumerate(self._lent):
            if view() is None:
                del self._lent[index]
                return array
        return None
