"""The daemon's folder of keys: its own, and the public keys that it has granted a role."""

import fcntl
import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import zmq

from adaptd.protocol.errors import Invalid, listing, quoted
from adaptd.protocol.folders import user_path
from adaptd.protocol.keys import Key, Role
from adaptd.protocol.layout import canonical


class Grant(NamedTuple):
    name: str
    role: Role


class Keyring:
    def __init__(self, folder: str | os.PathLike) -> None:
        self.folder = user_path(folder)
        self._own, self._grants = self.folder / "daemon.key", self.folder / "grants.json"

    def own_key(self) -> Key:
        """The daemon's key. Raises if it is missing, or if the folder is damaged or open to other users."""
        if not self._own.exists():
            raise Invalid(f'{self.folder} holds no keys; make them with "adaptd keys new NAME --role ROLE"', "key")
        self._check_private()
        self.grants()
        return Key.load(self._own)

    def grants(self) -> dict[str, Grant]:
        """By public key. It is read each time, so a grant or a revocation needs no restart."""
        try:
            entries = json.loads(self._grants.read_bytes())
            return {entry["public"]: Grant(name, Role[entry["role"].upper()]) for name, entry in entries.items()}
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise Invalid(f"{self._grants}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise Invalid(f"{self._grants} is damaged ({error}); remove it and make the keys again") from None

    def grant(self, name: str, role: Role, out: Path | None = None) -> Path:
        """Makes a client's key, and the daemon's own if there is none yet. Returns the client's file."""
        name = canonical(name)
        if not re.fullmatch(r"\w[\w.-]{0,63}", name) or name == "daemon":
            raise Invalid(f'{quoted(name)} cannot name a key; use letters, digits, "_", "." and "-", and not "daemon"')
        path = user_path(out) if out else self.folder
        path = path / f"{name}.key" if path == self.folder or path.is_dir() else path
        with ExitStack() as undo:
            with self._editing() as grants:
                if any(grant.name == name for grant in grants.values()):
                    raise Invalid(f'key {quoted(name)} exists; "adaptd keys revoke" withdraws it')
                if not self._own.exists():
                    _new_key(self._own, None)
                grants[_new_key(path, self.own_key().public).public] = Grant(name, role)
                undo.callback(path.unlink)
            undo.pop_all()
        return path

    def revoke(self, name: str) -> None:
        name = canonical(name)
        with self._editing() as grants:
            names = {grant.name: public for public, grant in grants.items()}
            if name not in names:
                raise Invalid(f"no key {quoted(name)}; {self.folder} has {listing(names)}")
            del grants[names[name]]
        (self.folder / f"{name}.key").unlink(missing_ok=True)

    def _check_private(self) -> None:
        """Whoever can write the grants can make themselves an operator."""
        for path, private in ((self.folder, "700"), (self._grants, "600")):
            mode = path.stat().st_mode if path.exists() else 0
            if mode & (stat.S_IWGRP | stat.S_IWOTH) and not mode & stat.S_ISVTX:
                raise Invalid(f"{path}: other users could grant themselves a role; run chmod {private} on it", "key")

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Grant]]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.folder.stat().st_uid == os.geteuid() and not any(self.folder.iterdir()):
            self.folder.chmod(0o700)
        self._check_private()
        lock = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            grants = self.grants()
            yield grants
            entries = {grant.name: {"public": public, "role": str(grant.role)} for public, grant in grants.items()}
            draft = self._grants.with_suffix(".new")
            draft.unlink(missing_ok=True)
            _write_private(draft, entries)
            draft.replace(self._grants)
            os.fsync(lock)  # or a power cut could undo a revocation
        finally:
            os.close(lock)


def _new_key(path: Path, daemon: str | None) -> Key:
    public, secret = (part.decode() for part in zmq.curve_keypair())
    key = Key(public, secret, daemon or public)
    _write_private(path, key._asdict())
    return key


def _write_private(path: Path, content: object) -> None:
    """Writes a new JSON file that only its owner can read, or leaves none."""
    try:
        with ExitStack() as undo, open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            undo.callback(path.unlink)
            json.dump(content, file, indent=2)
            file.flush()
            os.fsync(file.fileno())
            undo.pop_all()
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror}") from None
