import queue

import adaptd


def test_no_queue_is_waited_on_with_a_timeout_of_zero(folder, monkeypatch):
    """On Python 3.10 that now and then waits for ever, which would hang `open` or `close`."""
    timeouts = []

    class Observed(queue.SimpleQueue):
        def get(self, block=True, timeout=None):
            timeouts.append(timeout)
            return super().get(block, timeout)

    monkeypatch.setattr(queue, "SimpleQueue", Observed)
    with adaptd.connect(f"ipc://{folder}") as client:
        for name in ("first", "second"):
            client.open(name, fallback={"x": 0.0})
    assert 0 not in timeouts
