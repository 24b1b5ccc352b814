"""What has happened to each set: operators' actions, guard trips, restarts, and changes that a learner noticed."""

from collections import Counter, defaultdict, deque

from adaptd.client.telemetry import Message

_KEPT_OF_AN_ACTION = 100


class _Events:
    """One set's events. Each action has its own queue, so that a script's many assigns cannot push out a freeze."""

    def __init__(self) -> None:
        self.by_action: defaultdict[str, deque[Message]] = defaultdict(lambda: deque(maxlen=_KEPT_OF_AN_ACTION))
        self.totals: Counter[str] = Counter()
        self.noted_at = 0.0


class EventLog:
    def __init__(self, seconds: float) -> None:
        """The events of a deleted set are kept for `seconds`, in case it is created again."""
        self._seconds, self._run = seconds, None
        self._sets: defaultdict[str | None, _Events] = defaultdict(_Events)  # under None, the daemon's own
        self._changes: dict[str, int] = {}

    def note(self, message: Message, now: float) -> None:
        """Adds `at` to each event: its time on the same clock as `now`."""
        events, earlier_run, self._run = list(message["events"]), self._run, message["run"]
        if earlier_run not in (None, self._run):
            started = message["time"] - message["daemon"]["uptime"]
            events.append({"time": started, "set": None, "who": "", "action": "restart", "detail": "of the daemon"})
        for name, entry in message["sets"].items():
            if entry["changes"] > self._changes.get(name, entry["changes"]):
                detail = "the plant has changed, and the estimate has followed"
                events.append(
                    {"time": entry["time"], "set": name, "who": "learner", "action": "change", "detail": detail}
                )
            self._changes[name] = entry["changes"]
        for event in events:
            own = self._sets[event["set"]]
            own.by_action[event["action"]].append({**event, "at": event["time"] + now - message["time"]})
            own.totals[event["action"]] += 1
            own.noted_at = now
        for name in self._changes.keys() - message["names"]:
            del self._changes[name]
        for gone in self._sets.keys() - {None, *message["names"]}:
            if self._sets[gone].noted_at < now - self._seconds:
                del self._sets[gone]

    def of_set(self, name: str) -> tuple[list[Message], int]:
        """Its events and the daemon's, oldest first, and how many older ones were not kept."""
        owners = [self._sets[key] for key in (name, None) if key in self._sets]
        events = [event for owner in owners for kind in owner.by_action.values() for event in kind]
        left_out = sum(owner.totals.total() for owner in owners) - len(events)
        return sorted(events, key=lambda event: event["at"]), left_out
