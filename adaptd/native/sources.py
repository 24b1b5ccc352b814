"""Finds the source files that shape compiled code: those that use the compiler, and all that they import.

An imported constant is compiled in, so its file counts as much as the function that reads it.
"""

import re
from importlib.util import resolve_name
from pathlib import Path

# Several times quicker than parsing, which every start would pay for. A false match only adds a file.
_IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*\)|.*)", re.MULTILINE)
_COMPILER = re.compile(r"numba\b|adaptd\.native\.jit\b(?!\.KERNELS)")  # to look a kernel up is not to write one


def compiled_sources(package: Path) -> dict[str, str]:
    """Their text, by module name."""
    texts, imports = {}, {}
    for path in package.rglob("[!.]*.py"):  # an editor's lock file starts with a dot
        parts = path.relative_to(package.parent).with_suffix("").parts
        module = ".".join(parts).removesuffix(".__init__")
        texts[module] = path.read_text("utf-8")
        imports[module] = _imported(texts[module], ".".join(parts[:-1]))
    found: set[str] = set()
    new = {module for module, names in imports.items() if any(map(_COMPILER.match, names))}
    while new:
        found |= new
        # `from a import b` takes b from the module a, unless b is a module itself.
        reached = {name if name in texts else name.rpartition(".")[0] for module in new for name in imports[module]}
        new = (reached & texts.keys()) - found
    return {module: texts[module] for module in sorted(found)}


def _imported(text: str, package: str) -> set[str]:
    """The full name of each thing that `text` imports."""
    found = set()
    for origin, names in _IMPORT.findall(text):
        prefix = f"{resolve_name(origin, package)}." if origin else ""
        found |= {prefix + name for name in re.findall(r"(?:^|[(,])\s*([\w.*]+)", re.sub("#.*", "", names))}
    return found
