"""The functions of libc, and of the libzmq inside pyzmq, that compiled code calls.

They are called by name, which Numba can cache where it cannot cache a ctypes pointer. `add_symbol` and
`ExternalFunction` are not public interfaces, so they appear only here.
"""

import ctypes
import platform
from typing import Any

import llvmlite.binding as llvm
import zmq.backend.cython._zmq as pyzmq_extension
from numba import types

from adaptd.protocol.errors import AdaptdError
from adaptd.protocol.system_calls import SYSTEM_CALL

libc = ctypes.CDLL(None, use_errno=True)
_libzmq = ctypes.CDLL(pyzmq_extension.__file__)

if platform.system() != "Linux" or not SYSTEM_CALL:
    raise AdaptdError(f"adaptd's compiled code needs Linux on x86-64 or aarch64, not {platform.platform()}")


def bind(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    try:
        address = ctypes.cast(getattr(library, name), ctypes.c_void_p).value
    except AttributeError:
        raise AdaptdError(f"{library._name} lacks {name}; install pyzmq's own wheel from PyPI") from None
    # A name of our own, so that no other copy of the library in this process can answer to it.
    llvm.add_symbol(f"adaptd_{name}", address)
    return types.ExternalFunction(f"adaptd_{name}", result(*arguments))


_int, _word = types.int32, types.int64  # a word also serves as a pointer or a size

clock_gettime = bind(libc, "clock_gettime", _int, _int, _word)
epoll_wait = bind(libc, "epoll_wait", _int, _int, _word, _int, _int)
eventfd_write = bind(libc, "eventfd_write", _int, _int, _word)
sched_getcpu = bind(libc, "sched_getcpu", _int)
syscall = bind(libc, "syscall", _word, _word, _word, _word, _word, _word)
timerfd_settime = bind(libc, "timerfd_settime", _int, _int, _int, _word, _word)

zmq_errno = bind(_libzmq, "zmq_errno", _int)
zmq_getsockopt = bind(_libzmq, "zmq_getsockopt", _int, _word, _int, _word, _word)
zmq_msg_close = bind(_libzmq, "zmq_msg_close", _int, _word)
zmq_msg_data = bind(_libzmq, "zmq_msg_data", _word, _word)
zmq_msg_gets = bind(_libzmq, "zmq_msg_gets", _word, _word, _word)
zmq_msg_init = bind(_libzmq, "zmq_msg_init", _int, _word)
zmq_msg_init_size = bind(_libzmq, "zmq_msg_init_size", _int, _word, _word)
zmq_msg_more = bind(_libzmq, "zmq_msg_more", _int, _word)
zmq_msg_recv = bind(_libzmq, "zmq_msg_recv", _int, _word, _word, _int)
zmq_msg_send = bind(_libzmq, "zmq_msg_send", _int, _word, _word, _int)
