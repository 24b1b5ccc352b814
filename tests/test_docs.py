"""Runs the examples in the docs, and follows their links."""

import os
import re
import shlex
import shutil
from contextlib import ExitStack
from importlib.util import find_spec

import pytest
import typer

import adaptd
from adaptd.cli import app
from adaptd.protocol.toml import tomllib
from adaptd.schema.config import load_config
from tests.support import ROOT, cli, missing, start, until

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
OTHER_PAGES = [
    ROOT / "CHANGELOG.md",
    *(page for name in ("benchmarks", "scripts") for page in (ROOT / name).rglob("*.md")),
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def pages_with(language, but=None):
    pages = [page for page in PAGES if page != but and blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them from headings."""
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", prose(page), re.M)
    }


def test_the_tutorial_takes_its_lift_from_shadow_to_live(folder, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "lift.toml").write_text(*blocks(TUTORIAL, "toml"))
    (folder / "lift.py").write_text(*blocks(TUTORIAL, "python"))
    lines = [shlex.split(line, comments=True) for line in "".join(blocks(TUTORIAL, "sh")).splitlines()]
    truth = pytest.approx([26.0, 80.0], rel=0.05)

    with ExitStack() as stack, adaptd.connect(timeout=60) as client:
        lift = client.manage("lift")

        def shown(key):
            return [param[key] for param in lift.status()["params"].values()]

        for program, *words in lines[1:]:  # the first one installs
            if words[-1] == "&":
                process = start(words[:-1], os.devnull, folder / f"{program}.log")
                stack.callback(process.wait)
                stack.callback(process.kill)
                lift.status()  # waits for the daemon
                continue
            if words[0] == "status":
                until(lambda: lift.status()["screened"].get("rest", 0) > 100)
                assert shown("candidate") == truth and shown("value") == [20.0, 30.0]
            if words[0] == "keep":
                until(lambda: lift.status()["mode"] != "settling")
            cli(*words)

        assert (folder / "shadow-replay.png").exists() and (folder / "shadow-what-if.png").exists()
        assert shown("value") == truth
        status = lift.status()
        assert not status["shadow"] and status["mode"] != "frozen"


@pages_with("python", but=TUTORIAL)
@pytest.mark.slow
def test_python_examples_run(page, folder, monkeypatch):
    program = "\n".join(blocks(page, "python"))
    if "import torch" in program and not find_spec("torch"):
        missing("torch")
    shutil.copytree(ROOT / "configs", folder / "configs")
    (folder / "example.py").write_text(program)
    with adaptd.Daemon(ROOT / "configs/minimal.toml") as daemon:
        monkeypatch.setenv("ADAPTD_ENDPOINT", daemon.endpoint)
        monkeypatch.chdir(folder)
        cli("example.py")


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


def test_links_lead_to_files_and_headings():
    for page in PAGES + OTHER_PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_source_paths_that_are_named_exist():
    from_root = r"(?<![\w/~.<-])(?:adaptd|benchmarks|clients|configs|docker|scripts|tests|\.ci)/[\w./*-]*[\w*]"
    named = {path for page in PAGES + OTHER_PAGES for path in re.findall(from_root, page.read_text())}
    in_package = re.findall(r"`((?!adaptd/|tests/)\w+/[\w./]*)`", prose(ROOT / "docs/architecture.md"))
    named |= {f"adaptd/{path}" for path in in_package}
    assert in_package and sorted(path for path in named if not any(ROOT.glob(path))) == []


def test_the_pages_that_the_source_points_to_exist():
    folders = ("adaptd", "benchmarks", "clients", "configs", "docker", "scripts")
    sources = [
        path for name in folders for path in (ROOT / name).rglob("*") if path.is_file() and path.suffix != ".pyc"
    ]
    named = {page for path in sources for page in re.findall(r"docs/[\w-]+\.md", path.read_text(errors="ignore"))}
    assert named and sorted(page for page in named if not (ROOT / page).exists()) == []
