import json
import sys

import pytest

import adaptd.identify.plot  # noqa: F401  # or the process that each command forks would import Matplotlib again
from adaptd.cli import main


@pytest.fixture
def command(folder, monkeypatch, capsys):
    """Runs `adaptd identify` in this process, and returns its JSON, its report or its complaint."""
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("adaptd.cli.commands.identify.interrupt_on_termination", lambda: None)

    def run(*arguments, as_json=True):
        monkeypatch.setattr(sys, "argv", ["adaptd", "identify", *map(str, arguments), *["--json"] * as_json])
        with pytest.raises(SystemExit) as exit:
            main()
        printed = capsys.readouterr()
        return printed.err if exit.value.code else json.loads(printed.out) if as_json else printed.out

    return run
