"""`adaptd keys`."""

from pathlib import Path
from typing import Annotated

import typer

from adaptd.cli.application import RUN, app
from adaptd.cli.options import AsJson
from adaptd.cli.output import print_json
from adaptd.daemon.security.keyring import Keyring
from adaptd.display.text import print_table
from adaptd.protocol.errors import Invalid, listing, quoted
from adaptd.protocol.folders import keys_folder
from adaptd.protocol.keys import Role

keys = typer.Typer(help="Make and revoke the keys that remote clients need.", no_args_is_help=True)
app.add_typer(keys, name="keys", rich_help_panel=RUN)

Folder = Annotated[Path | None, typer.Option("--keys", help="The daemon's folder of keys; by default your own.")]
KeyName = Annotated[str, typer.Argument(metavar="NAME", help="Who or what holds the key.")]


@keys.command()
def new(
    name: KeyName,
    role: Annotated[str, typer.Option(help="monitor (reads), node (also feeds and freezes) or operator.")],
    out: Annotated[Path | None, typer.Option(help="Where to write it; by default beside the daemon's.")] = None,
    folder: Folder = None,
    as_json: AsJson = False,
) -> None:
    """Make a client's key and grant it a role."""
    if role.upper() not in Role.__members__:
        raise Invalid(f"no role {quoted(role)}; there are {listing(Role)}")
    path = Keyring(folder or keys_folder()).grant(name, Role[role.upper()], out)
    if as_json:
        print_json({"name": name, "role": role.lower(), "path": str(path)})
    else:
        print(f"wrote {path}\nmove it to the client, and pass it there as --key, key= or ADAPTD_KEY")


@keys.command("list")
def list_keys(folder: Folder = None, as_json: AsJson = False) -> None:
    """List the granted keys."""
    roles = {grant.name: str(grant.role) for grant in Keyring(folder or keys_folder()).grants().values()}
    print_json(roles) if as_json else print_table(("key", "role"), roles.items())


@keys.command()
def revoke(name: KeyName, folder: Folder = None) -> None:
    """Withdraw a key."""
    Keyring(folder or keys_folder()).revoke(name)
    print(f"revoked {name}")
