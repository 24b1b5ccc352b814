"""Runs the examples in the docs, and follows their links."""

import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
import typer

import adaptd
from adaptd.cli import app
from adaptd.protocol.toml import tomllib
from adaptd.schema.config import load_config
from tests.support import ROOT, missing

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def pages_with(language):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, language)], ids=lambda p: p.name)


@pages_with("python")
def test_python_examples_run(page, folder, monkeypatch):
    program = "\n".join(blocks(page, "python"))
    if "import torch" in program and not find_spec("torch"):
        missing("torch")
    shutil.copytree(ROOT / "configs", folder / "configs")
    (folder / "example.py").write_text(program)
    with adaptd.Daemon(ROOT / "configs/minimal.toml") as daemon:
        monkeypatch.setenv("ADAPTD_ENDPOINT", daemon.endpoint)
        done = subprocess.run([sys.executable, "example.py"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pages_with("toml")
def test_config_examples_load(page):
    for block in blocks(page, "toml"):
        table = tomllib.loads(block)
        assert "sets" not in table or load_config(table).sets


@pages_with("(?:sh|console|bash)")
def test_commands_and_their_options_exist(page):
    shell = "\n".join(blocks(page, "(?:sh|console|bash)")).replace("\\\n", " ")
    for line in re.findall(r"(?:^|\$ |/bin/)adaptd ([a-z][^#|&\n]*)", shell, re.M):
        command, words = typer.main.get_command(app), line.split()
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {"--help", *(name for param in command.params for name in (*param.opts, *param.secondary_opts))}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
