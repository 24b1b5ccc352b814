"""What has happened to each set: the daemon's history, kept up to date from the stream, and the daemon's restarts."""

from collections import Counter, defaultdict, deque

from adaptd.client.telemetry import Message

_KEPT_OF_AN_ACTION = 100
_IN_FLIGHT = 256  # the history's newest entries, which the stream may have yet to bring


def _key(event: Message) -> tuple[float, str]:
    return event["time"], event["action"]


class _Events:
    """One set's events. Each action has its own queue, so that a script's many assigns cannot push out a freeze."""

    def __init__(self, history: list[Message] | None = None) -> None:
        self.by_action: defaultdict[str, deque[Message]] = defaultdict(lambda: deque(maxlen=_KEPT_OF_AN_ACTION))
        self.totals: Counter[str] = Counter()
        self.has_history = history is not None
        self._from_history: set[tuple[float, str]] = set()
        for event in history or ():
            self.add(event)
        self._from_history = set(map(_key, (history or [])[-_IN_FLIGHT:]))

    def add(self, event: Message) -> None:
        if _key(event) not in self._from_history:
            self.by_action[event["action"]].append(event)
            self.totals[event["action"]] += 1

    def kept(self) -> list[Message]:
        return [event for kind in self.by_action.values() for event in kind]


class EventLog:
    def __init__(self) -> None:
        self.run: str | None = None
        self._sets: defaultdict[str, _Events] = defaultdict(_Events)
        self._restarts = _Events()
        self._clock_offset = 0.0  # from the daemon's wall clock to the caller's clock

    def note(self, message: Message, now: float) -> None:
        self._clock_offset = now - message["time"]
        if self.run not in (None, message["run"]):
            self._sets.clear()  # it may have come back with another state folder, and so another history
            started = message["time"] - message["daemon"]["uptime"]
            self._restarts.add(
                {"time": started, "set": None, "who": "", "action": "restart", "detail": "of the daemon"}
            )
        self.run = message["run"]
        for event in message["events"]:
            self._sets[event["set"]].add(event)
        for gone in self._sets.keys() - message["names"]:
            del self._sets[gone]

    def has_history(self, name: str) -> bool:
        return self._sets[name].has_history

    def take_history(self, name: str, history: list[Message]) -> None:
        """Keeps the events that the stream has brought since `history` was read."""
        known, streamed = set(map(_key, history)), self._sets[name].kept()
        self._sets[name] = _Events(history)
        for event in streamed:
            if _key(event) not in known:
                self._sets[name].add(event)

    def of_set(self, name: str) -> tuple[list[Message], int]:
        """Its events and the restarts, oldest first, and how many older ones were not kept.

        Each has `at`: its time on the clock that `note` is given.
        """
        owners = (self._sets[name], self._restarts)
        events = [{**event, "at": event["time"] + self._clock_offset} for owner in owners for event in owner.kept()]
        left_out = sum(owner.totals.total() for owner in owners) - len(events)
        return sorted(events, key=lambda event: event["at"]), left_out
