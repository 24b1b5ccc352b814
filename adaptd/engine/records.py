"""The memory of one engine, as Python and compiled code both see it."""

import platform
from enum import IntEnum

import numpy as np

from adaptd.native.memory import record_view
from adaptd.native.system import TIMES
from adaptd.optim.state.records import ADDRESS, FLAG, INTEGER, record
from adaptd.protocol.frames import INPUT_RECORD, OUTPUT_RECORD, Reason
from adaptd.protocol.limits import MAX_SETS

SLOT_MASK = MAX_SETS - 1  # the low bits of a set's id are its slot in the table; the rest are random
LATENESS_BUCKETS = 24  # bucket b counts publications less than 2^b µs late; the last takes the rest
MAX_EPOLL_EVENTS = 64

MESSAGE = record(opaque=("i8", 8))  # zmq_msg_t
OPTION = record(value=INTEGER, length=INTEGER)
EPOLL_EVENT = np.dtype([("events", "u4"), ("fd", "i4"), ("unused", "u4")])  # struct epoll_event is packed on x86-64
if platform.machine() != "x86_64":
    EPOLL_EVENT = np.dtype([("events", "u4"), ("padding", "u4"), ("fd", "i4"), ("unused", "u4")])

# One slot of an engine's table of sets.
SET = record(
    set_id=INTEGER,  # 0 for a free slot
    learner=ADDRESS,
    period=INTEGER,
    channels=ADDRESS,  # the first of its shared-memory channels
    ring=ADDRESS,  # its flight recorder, or 0
    subscribed=FLAG,  # nothing goes to the XPUB socket until someone has subscribed
    subscribed_with_sections=FLAG,  # the same for the set's other topic
    tripped_at=INTEGER,  # its guard's last trip
    # Totals for status and telemetry.
    published=INTEGER,
    missed=INTEGER,
    lateness_sum=INTEGER,
    lateness_max=INTEGER,
    lateness=(INTEGER, LATENESS_BUCKETS),
    answers=(INTEGER, len(Reason)),  # inputs by reason, ACCEPTED among them
    input_at=INTEGER,  # the last input, accepted or not
)

ENGINE = record(
    inputs=ADDRESS,  # the ROUTER socket
    outputs=ADDRESS,  # the XPUB socket
    short_queues=FLAG,  # few answers may wait for each peer
    inputs_fd=INTEGER,
    outputs_fd=INTEGER,
    epoll=INTEGER,
    timer=INTEGER,
    doorbell=INTEGER,  # eventfd: Python has posted jobs
    done=INTEGER,  # eventfd: the engine has carried them out
    events=ADDRESS,
    sets=ADDRESS,
    deadlines=ADDRESS,
    slots_used=INTEGER,
    channels=ADDRESS,
    channel_count=INTEGER,
    jobs=ADDRESS,
    job_count=INTEGER,
    pause=ADDRESS,  # the kernel that a learner calls in the middle of long work
    trip_bell=INTEGER,  # eventfd: a guard has tripped; 0 where nobody notes trips
    noted_trip=ADDRESS,  # a word in which Python repeats `tripped_at`, once it has noted all trips until then
    # Only the engine's thread writes the rest.
    tripped_at=INTEGER,  # the last trip of any set's guard
    busy_set=ADDRESS,  # the set whose learner is in mid-step, and so cannot be published
    jobs_left=INTEGER,
    turn=INTEGER,  # the channel that was read last
    now=INTEGER,
    next_deadline=INTEGER,
    alarm=INTEGER,  # what the timer is set to
    listen_until=INTEGER,  # it polls the channels until then, rather than sleep
    poll_until=INTEGER,  # the same for the input socket
    may_poll_from=INTEGER,  # it does not poll the socket before then
    answered_at=INTEGER,  # the last step over the socket
    inputs_ready=FLAG,
    outputs_ready=FLAG,
    all_subscribed=FLAG,  # someone has subscribed to a prefix, which may match any set
    closing=FLAG,  # it takes no more input
    stopping=FLAG,
    strays=(INTEGER, len(Reason)),  # refusals that belong to no set
    times=TIMES,
    option=OPTION,
    sender=MESSAGE,
    incoming=MESSAGE,
    outgoing=MESSAGE,
)


class JobKind(IntEnum):
    """What Python can have the engine do. Each comment names the fields of the JOB record that it reads."""

    STOP = 0
    INSTALL = 1  # puts `learner` in the set's slot; with an ADOPT `command`, it takes over from the one that is there
    REMOVE = 2
    APPLY = 3  # applies `command` to the set
    READ = 4
    SUBMIT = 5  # takes `buffer` as an input frame
    CAPTURE = 6  # copies the set's state to `buffer`, and its SET record to `reply`
    ATTACH = 7  # starts serving `channel`
    DETACH = 8  # stops serving `channel`
    PING = 9
    CLOSE_INPUTS = 10
    DRAIN = 11  # CAPTURE, and then restart the sums of floats that telemetry reads
    RECORD = 12  # starts recording to `ring`, with `content` as the set's settings
    NOTE = 13  # records `content` as an event
    CHECKPOINT = 14  # writes the set's state to `ring`; the result is how many bytes the set's own ring has taken
    PUBLISH = 15  # READ, and publish first


JOB = record(
    kind=INTEGER,
    set_id=INTEGER,
    learner=ADDRESS,
    command=ADDRESS,
    channel=ADDRESS,  # the daemon's end of a shared-memory channel
    ring=ADDRESS,
    buffer=ADDRESS,
    buffer_bytes=INTEGER,
    reply=ADDRESS,  # where to write a word with a values frame's length afterwards, and then that frame; or 0
    content=ADDRESS,  # what the flight recorder keeps of the job
    content_bytes=INTEGER,
    result=INTEGER,
)
GONE = -1  # the result where the set no longer exists

engine_at = record_view(ENGINE)
set_at = record_view(SET)
job_at = record_view(JOB)
epoll_event_at = record_view(EPOLL_EVENT)
input_at = record_view(INPUT_RECORD)
output_at = record_view(OUTPUT_RECORD)
