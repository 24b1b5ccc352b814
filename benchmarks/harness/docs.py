"""Writes the figures into benchmarks/results.md, and the headlines into docs/performance.md with its chart."""

import ast
import re
from collections.abc import Mapping
from pathlib import Path

from benchmarks.harness.results import Group, summary
from benchmarks.harness.rows import HEADER, Row
from benchmarks.speed import GROUPS

_SPEED = Path(__file__).parents[1] / "speed"
_INTRODUCTION = """# Benchmark results

`make bench ARGS=--docs` writes this page from the last run, and each method from the docstring of its file in
[speed/](speed). [Performance](../docs/performance.md) has the headlines, and says how to measure."""


def write_docs(groups: Mapping[str, Group], root: Path) -> None:
    from benchmarks.harness.chart import chart

    groups = {name: groups[name] for name in GROUPS if name in groups}
    (root / "benchmarks" / "results.md").write_text(results_page(groups))
    page = root / "docs" / "performance.md"
    page.write_text(filled(page.read_text(), {"headlines": headlines(groups), "missed": misses(groups)}))
    chart([row for group in groups.values() for row in group.rows]).savefig(
        root / "docs/images/performance.png", dpi=110
    )


def results_page(groups: Mapping[str, Group]) -> str:
    machines = "; ".join(dict.fromkeys(group.machine for group in groups.values()))
    parts = [_INTRODUCTION, f"Measured on {machines}.", _method("__init__")]
    for name in GROUPS:
        table = "\n".join([HEADER, *map(Row.markdown, groups[name].rows)]) if name in groups else "Not measured."
        parts += [f"## {name}", _method(name), table]
    verdict = summary([row for group in groups.values() for row in group.rows])
    return "\n\n".join([*parts, "## Targets", verdict]) + "\n"


def headlines(groups: Mapping[str, Group]) -> str:
    rows = [row for group in groups.values() for row in group.rows if row.headline]
    processors = "; ".join(dict.fromkeys(group.machine.partition(" (")[0] for group in groups.values()))
    return "\n".join([f"On {processors}:", "", "|Measure|adaptd|Peer|Target|\n|-|-|-|-|", *map(Row.brief, rows)])


def misses(groups: Mapping[str, Group]) -> str:
    """Counted by group, so that the page stays short."""
    verdicts = {name: [row.met for row in group.rows if row.met is not None] for name, group in groups.items()}
    met, total = (sum(map(count, verdicts.values())) for count in (sum, len))
    missed = ", ".join(f"`{name}` {found.count(False)}" for name, found in verdicts.items() if not all(found))
    partial = [name for name in GROUPS if name not in groups or any(row.absent for row in groups[name].rows)]
    sentences = [f"{met} of {total} targets are met.", missed and f"Missed, by group: {missed}."]
    sentences += [f"Not measured in full: {', '.join(f'`{name}`' for name in partial)}."] * bool(partial)
    return " ".join(filter(None, sentences))


def filled(text: str, blocks: Mapping[str, str]) -> str:
    """Replaces what lies between each block's markers."""
    for name, block in blocks.items():
        opening, closing = f"<!-- figures: {name} -->", "<!-- end -->"
        if not (found := re.search(f"{opening}(.*?){closing}", text, re.DOTALL)):
            raise ValueError(f"the page has no {opening}")
        text = f"{text[: found.start(1)]}\n\n{block}\n\n{text[found.end(1) :]}"
    return text


def _method(module: str) -> str:
    """Read without importing the module, which may need packages that are not installed."""
    return ast.get_docstring(ast.parse((_SPEED / f"{module}.py").read_text())) or ""
