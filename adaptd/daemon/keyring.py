"""The daemon's folder of keys: its own, and the public keys that it has granted a role."""

import fcntl
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import zmq

from adaptd.protocol.errors import Invalid, listing, quoted
from adaptd.protocol.keys import Key, Role


class Grant(NamedTuple):
    name: str
    role: Role


class Keyring:
    def __init__(self, folder: str | os.PathLike) -> None:
        self.folder = Path(folder).expanduser()
        self._own, self._grants = self.folder / "daemon.key", self.folder / "grants.json"

    def own_key(self) -> Key:
        if not self._own.exists():
            raise Invalid(f'{self.folder} holds no keys; make them with "adaptd keys new NAME --role ROLE"', "key")
        return Key.load(self._own)

    def grants(self) -> dict[str, Grant]:
        """By public key. It is read each time, so a grant or a revocation needs no restart."""
        try:
            entries = json.loads(self._grants.read_bytes())
            return {entry["public"]: Grant(name, Role[entry["role"].upper()]) for name, entry in entries.items()}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise Invalid(f"{self._grants} cannot be read ({error}); remove it and make the keys again") from None

    def grant(self, name: str, role: Role, out: Path | None = None) -> Path:
        """Makes a client's key, and the daemon's own if there is none yet. Returns the client's file."""
        if not re.fullmatch(r"\w[\w.-]{0,63}", name) or name == "daemon":
            raise Invalid(f'{quoted(name)} cannot name a key; use letters, digits, "_", "." and "-", and not "daemon"')
        path = out or self.folder / f"{name}.key"
        with self._editing() as grants:
            if any(grant.name == name for grant in grants.values()):
                raise Invalid(f'key {quoted(name)} exists; "adaptd keys revoke" withdraws it')
            if not self._own.exists():
                _new_key(self._own, None)
            grants[_new_key(path, self.own_key().public).public] = Grant(name, role)
        return path

    def revoke(self, name: str) -> None:
        with self._editing() as grants:
            names = {grant.name: public for public, grant in grants.items()}
            if name not in names:
                raise Invalid(f"no key {quoted(name)}; {self.folder} has {listing(names)}")
            del grants[names[name]]
            (self.folder / f"{name}.key").unlink(missing_ok=True)

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Grant]]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            grants = self.grants()
            yield grants
            entries = {grant.name: {"public": public, "role": str(grant.role)} for public, grant in grants.items()}
            with tempfile.NamedTemporaryFile("w", dir=self.folder, delete=False) as file:
                json.dump(entries, file, indent=2)
                file.flush()
                os.fsync(file.fileno())
            os.replace(file.name, self._grants)
        finally:
            os.close(lock)


def _new_key(path: Path, daemon: str | None) -> Key:
    public, secret = (part.decode() for part in zmq.curve_keypair())
    key = Key(public, secret, daemon or public)
    try:
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            json.dump(key._asdict(), file, indent=2)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror}") from None
    return key
