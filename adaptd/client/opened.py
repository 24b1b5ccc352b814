"""A set as a control loop uses it."""

from collections.abc import Callable
from itertools import chain, repeat
from threading import get_ident
from time import monotonic, monotonic_ns, sleep
from typing import Any, NoReturn

import numpy as np

from adaptd.client.basis import Basis
from adaptd.client.layout_map import fallback_vector
from adaptd.client.link import REASON, Frame
from adaptd.client.mailbox import Linked, Mailbox
from adaptd.client.managing import Managing
from adaptd.client.reader import Reader
from adaptd.client.values import Values
from adaptd.protocol.errors import Invalid, Refused, Unavailable, quoted
from adaptd.protocol.frames import OUTPUT_HEADER, WANTS_REPLY, WITH_SECTIONS, Reason, refusal
from adaptd.protocol.layout import Layout, numbers
from adaptd.protocol.observations import linearised_target

_unpack = OUTPUT_HEADER.unpack_from
_ASKING = WANTS_REPLY | WITH_SECTIONS
_NAP = 0.05  # seconds that a blocking call waits before it looks for a new link
_UNLINKED_NAP = 0.002
_RECEIVE_EVERY = 50_000  # nanoseconds between a sender's looks for new values; nothing is published faster


class OpenedSet(Managing):
    """`latest`, `wait`, `push`, `step`, `observe`, `expect_change` and `refused` are for one thread at a time."""

    def __init__(
        self,
        name: str,
        request: Callable[..., dict[str, Any]],
        refresh: Callable[[], None],
        timeout: float,
        fallback: Any,
    ) -> None:
        """`refresh` returns once the mailbox has the daemon's present description of the set."""
        self.name, self.timeout = name, timeout
        self._send_request, self._refresh = request, refresh
        vector = None if fallback is None else fallback_vector(fallback)
        self._reader = Reader(monotonic_ns(), vector)
        self.mailbox = Mailbox(name, self._reader, vector[0] if vector else None)
        self._inbox, self._newest = self.mailbox.inbox, self._reader.newest
        self._link: Any = None
        self._packer: Any = None
        self._sequences = chain.from_iterable(repeat(range(1, 2**32)))
        self._last_read: Values | None = None
        self._basis: Basis | None = None  # of the values last read; if None, a gradient gets the newest frame's
        self._received_at = 0  # when the link was last looked at
        self._loop_thread = 0  # the one that last read
        self._earlier_refusals = self._counted = 0  # refusals on earlier links, and on this one
        self._last_refusal: Refused | None = None
        self._why_unlinked: Refused | None = None

    @property
    def targets(self) -> int:
        """How many targets go with each row of an observation: a layer's `outputs`, or else 1."""
        return self._packer.targets if self._packer else 1

    @property
    def opened_layout(self) -> Layout | None:
        """The order of the flat values. None, or the fallback's, until the daemon is reached."""
        return self.mailbox.opened_layout

    def latest(self) -> Values:
        """The newest values that have arrived. Never blocks, and never raises because the daemon is gone."""
        self._last_read = values = self._reader.read(self._receive())
        self._basis, self._loop_thread = values.basis, get_ident()
        return values

    def wait(self, timeout: float | None = None) -> Values:
        """Waits for the next publication, or raises `Unavailable`: by default after the client's timeout."""
        self._receive()
        seen = self._newest.basis
        deadline = monotonic() + (self.timeout + self._newest.period * 1e-9 if timeout is None else timeout)
        while self._newest.basis is seen:
            left = deadline - monotonic()
            if left <= 0 or (self._last_refusal and self._last_refusal.reason == "closed"):
                raise Unavailable(f"set {quoted(self.name)} was not published in time")
            if self._inbox:
                self._receive()
            elif self._link is None:
                sleep(min(left, _UNLINKED_NAP))
            elif frame := self._link.wait(min(left, _NAP)):
                self._reader.take(_unpack(frame), frame, monotonic_ns())
        return self.latest()

    def push(self, gradient: Any, loss: float | None = None, at: Values | None = None) -> bool:
        """Sends d(loss)/dx as computed from `at`, by default the values last read. Never blocks.

        False means that it was not handed over: the daemon is gone or behind. Refusals show in `refused`.
        """
        basis = self._basis if at is None else at.basis
        now = monotonic_ns()
        in_doubt = basis is None or self._inbox or now > self._newest.stale_at or self._link is None
        if in_doubt and not self._is_alive(now):
            return False
        header, payload = self._packer.gradient(gradient, loss, 0, next(self._sequences), basis or self._newest.basis)
        return self._link.push(header, payload)

    def step(self, gradient: Any, loss: float | None = None, at: Values | None = None) -> Values:
        """As `push`, but waits and returns the new values, or raises `Refused` or `Unavailable`."""
        basis = self._basis if at is None else at.basis
        if basis is None or self._inbox or self._link is None:
            self._await_link()
        sequence = next(self._sequences)
        header, payload = self._packer.gradient(gradient, loss, _ASKING, sequence, basis or self._newest.basis)
        return self._ask(header, payload, sequence)

    def observe(
        self, regressor: Any, target: Any = None, weights: Any = None, *, residual: Any = None, at: Any = None
    ) -> bool:
        """Sends one or more rows of `target ≈ regressor @ x`. Never blocks; False as for `push`.

        For a model that is not linear, pass its Jacobian and `residual`: measured minus predicted at the values
        `at`, by default those last read. In shadow, work it out at `p.candidate`, and pass that.
        """
        if target is None or residual is not None or at is not None:
            target = self._linearised_target(regressor, target, residual, at)
        if not self._is_alive(monotonic_ns()):
            return False
        sequence = next(self._sequences)
        header, payload = self._packer.observation(regressor, target, weights, 0, sequence, self._newest.basis)
        return self._link.push(header, payload)

    def fit(
        self, regressor: Any, target: Any = None, weights: Any = None, *, residual: Any = None, at: Any = None
    ) -> Values:
        """As `observe`, but waits and returns the new values, as `step` does."""
        if target is None or residual is not None or at is not None:
            target = self._linearised_target(regressor, target, residual, at)
        self._await_link()
        sequence, basis = next(self._sequences), self._newest.basis
        header, payload = self._packer.observation(regressor, target, weights, _ASKING, sequence, basis)
        return self._ask(header, payload, sequence)

    def expect_change(self, *names: str) -> bool:
        """Says that these parameters, or all, may just have changed, so that they are learned again at once.

        Never blocks, and keeps its place among this handle's inputs. False as for `push`.
        """
        if not self._is_alive(monotonic_ns()):
            return False
        return self._link.push(*self._packer.expected_change(names, next(self._sequences), self._newest.basis))

    @property
    def refused(self) -> int:
        """How many of this handle's inputs were refused, not counting refusals that are still on their way."""
        if self._inbox:
            self._read_mail()
        self._count_refusals()
        return self._earlier_refusals + self._counted

    @property
    def last_refusal(self) -> Refused | None:
        """The newest refusal, or why this handle cannot follow the daemon's set."""
        self._receive()
        self._count_refusals()
        return self._last_refusal

    def _linearised_target(self, jacobian: Any, target: Any, residual: Any, at: Any) -> np.ndarray:
        if (target is None) == (residual is None):
            raise Invalid("an observation needs either a target or a residual, and not both")
        if residual is None:
            raise Invalid("at= says where a residual was worked out; a target needs none")
        at = self._last_read if at is None else at
        if at is None:
            raise Invalid(f"nothing has been read from set {quoted(self.name)} yet; call latest() first, or pass at=")
        return linearised_target(jacobian, residual, at.values if isinstance(at, Values) else at, self.targets)

    def _ask(self, header: bytes, payload: Frame, sequence: int) -> Values:
        answer = self._link.ask(header, payload, sequence, self.timeout)
        if answer is None or answer[0][REASON]:
            self._fail(answer)
        now, reader = monotonic_ns(), self._reader
        reader.take(answer[0], answer[1], now)
        self._last_read = values = reader.read(now)
        self._basis, self._loop_thread = values.basis, get_ident()
        return values

    def _fail(self, answer: Any) -> NoReturn:
        if answer is None:
            raise Unavailable(f"the daemon did not answer a step on set {quoted(self.name)}")
        reason = answer[0][REASON]
        if reason in (Reason.STALE, Reason.OUTDATED, Reason.SETTLING, Reason.UNKNOWN_SET):
            # Forget the old reading. A caller that reads only through `step` would otherwise be refused for ever.
            self._basis = None
        raise refusal(self.name, reason)

    def _receive(self) -> int:
        """Takes in what has arrived, and returns the time."""
        if self._inbox:
            self._read_mail()
        frame = self._link and self._link.newest()
        self._received_at = now = monotonic_ns()
        if frame:
            self._reader.take(_unpack(frame), frame, now)
        return now

    def _is_alive(self, now: int) -> bool:
        """Whether there is a link, and the daemon's values are not stale."""
        if self._inbox or now - self._received_at > _RECEIVE_EVERY:
            now = self._receive()
        return now <= self._newest.stale_at and self._link is not None

    def _await_link(self) -> None:
        self._receive()
        deadline = monotonic() + self.timeout
        while self._link is None:
            if self._last_refusal and self._last_refusal.reason in ("layout_changed", "closed"):
                raise self._last_refusal.with_traceback(None)
            if monotonic() > deadline:
                raise Unavailable(f"set {quoted(self.name)} cannot be reached: {self._why_unlinked or 'no daemon'}")
            sleep(_UNLINKED_NAP)
            self._receive()

    def _read_mail(self) -> None:
        mail, reply = self.mailbox.collect()
        if isinstance(mail, Linked):
            self._use(mail.link)
            self._packer = mail.packer
            self._reader.follow(mail.layout_map, mail.trip)
        elif mail is not None:
            if mail.why and mail.why.reason == "forked":
                raise mail.why.with_traceback(None)
            self._use(None)
            self._reader.lose_link()
            self._why_unlinked, self._last_refusal = mail.why, mail.why or self._last_refusal
        if reply and self._link:
            self._reader.take(_unpack(reply), reply, monotonic_ns())

    def _use(self, link: Any) -> None:
        if link is not self._link:
            self._count_refusals()
            self._link, self._earlier_refusals, self._counted = link, self._earlier_refusals + self._counted, 0

    def _count_refusals(self) -> None:
        count, reason = self._link.refusals() if self._link else (self._counted, 0)
        if count != self._counted:
            self._counted, self._last_refusal = count, refusal(self.name, reason)

    def start(self) -> None:
        """Takes in the first values. The client calls it once it has linked the set."""
        self._reader.read(self._receive())

    def _request(self, op: str, **body: Any) -> dict[str, Any]:
        if link := self._link:
            link.hurry_input()  # so that a command does not overtake what was pushed before it
        return self._send_request(op, set=self.name, sections=True, **body)

    def _by_name(self, values: Any) -> Any:
        flat, layout = numbers(values, "the values").ravel(), self.opened_layout
        return layout.split(flat) if layout and layout.fields and flat.size == layout.size else flat

    def _heard(self, frame: bytes, moved: bool) -> None:
        self.mailbox.post_reply(frame)
        if self._reader.ramp:
            self._refresh()  # so that the very next read obeys a freeze or a new bound
        # If the loop itself moved the values, its next gradient counts as computed from the new ones. If another
        # thread did, the loop is still working on the old ones, and that gradient must be refused.
        if moved and self._loop_thread == get_ident():
            self._basis = None
