"""What follows a command that has taken effect: its entry in the history, its save, and its reply."""

from adaptd.daemon.control.handlers import Caller
from adaptd.daemon.control.replies import Answer, Reply
from adaptd.daemon.hosting.engine_log import record_trial_endings
from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.store.saver import Saver
from adaptd.schema.checked import Checked


def history_detail(names: list[str], request: Checked) -> str:
    """The parameters that a command named, or "all", and the options that it had."""
    flags = [f"({key})" for key, value in request if value is True]
    trial = [f"(on trial for {for_s:g} s)"] if (for_s := getattr(request, "for_s", None)) else []
    return " ".join([", ".join(names) or "all", *flags, *trial])


def record(saver: Saver, hosted: HostedSet, caller: Caller, detail: str) -> None:
    record_trial_endings(saver, hosted)  # first, so that the history is in order
    saver.record(hosted.name, caller.name, caller.op, detail)


def new_values(hosted: HostedSet, caller: Caller) -> Reply:
    """A reply's "frame", so that the caller's next read shows what its command did."""
    return {"frame": hosted.read().frame_for(caller.takes_sections)} if caller.wants_frame else {}


def receipt(saver: Saver, hosted: HostedSet, caller: Caller, trial_id: int | None = None, **more: object) -> Answer:
    """The reply, once the set is on disk. A trial's comes at once: nothing of it is saved, and its time is running."""
    reply = {**new_values(hosted, caller), **more}
    return {**reply, "trial": trial_id} if trial_id else saver.once_saved(hosted.name, reply)
