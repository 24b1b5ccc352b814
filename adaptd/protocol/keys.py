"""Roles, and the key file that a client holds."""

import json
import os
import stat
from enum import IntEnum
from typing import NamedTuple

import zmq

from adaptd.protocol.errors import Invalid
from adaptd.protocol.folders import user_path

_MOST_BYTES = 2**16


class Role(IntEnum):
    """Each may do all that the ones before it may."""

    MONITOR = 1
    NODE = 2
    OPERATOR = 3

    def __str__(self) -> str:
        return self.name.lower()


class Key(NamedTuple):
    """CURVE keys in Z85. In the daemon's own file, `daemon` is `public`."""

    public: str
    secret: str
    daemon: str

    @classmethod
    def load(cls, path: str | os.PathLike) -> "Key":
        file = user_path(path)
        try:
            if file.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
                raise Invalid(f"{file}: other users can read this secret key; run chmod 600 on it", "key")
            with file.open("rb") as opened:
                content = opened.read(_MOST_BYTES)
        except OSError as error:
            raise Invalid(f"{file}: {error.strerror}", "key") from None
        try:
            fields = json.loads(content)
            key = cls(*(fields[name] for name in cls._fields))
            if all(len(part.encode("ascii")) == 40 for part in key) and (
                zmq.curve_public(key.secret.encode()) == key.public.encode()
            ):
                zmq.curve_public(key.daemon.encode())  # raises unless it is Z85
                return key
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError, zmq.ZMQError):
            pass
        raise Invalid(f'{file}: not a key file; make one with "adaptd keys new"', "key")

    def client_options(self) -> dict[str, bytes]:
        names = ("curve_publickey", "curve_secretkey", "curve_serverkey")
        return {name: part.encode() for name, part in zip(names, self, strict=True)}
