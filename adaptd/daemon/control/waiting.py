"""What the control socket's event loop can wait for."""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress


def call_from_thread(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # the daemon is stopping, and the loop is closed
        loop.call_soon_threadsafe(callback)


async def until_done(future: Future, deadline: float = math.inf) -> None:
    """Waits for `future` or the monotonic `deadline`. Unlike `asyncio.wrap_future`, it lets that outlive the loop."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    future.add_done_callback(lambda _: call_from_thread(loop, done.set))
    await _until_set(done, deadline)


async def until_readable(descriptor: int | None, deadline: float) -> None:
    """Waits until `descriptor`, if there is one, is readable, or until `deadline`."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    if descriptor is not None:
        loop.add_reader(descriptor, readable.set)
    await _until_set(readable, deadline)
    if descriptor is not None:
        loop.remove_reader(descriptor)


async def _until_set(event: asyncio.Event, deadline: float) -> None:
    timer = asyncio.get_running_loop().call_at(deadline, event.set) if deadline < math.inf else None
    await event.wait()
    if timer:
        timer.cancel()
