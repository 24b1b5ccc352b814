import ast
import os
import shutil
import subprocess
import sys

import pytest

from adaptd.native.cache import build_folder
from adaptd.native.jit import KERNELS
from adaptd.native.sources import compiled_sources
from tests.support import ROOT, spec


@pytest.fixture
def install(folder):
    shutil.copytree(ROOT / "adaptd", folder / "install" / "adaptd", ignore=shutil.ignore_patterns("__pycache__"))
    return folder / "install"


def test_the_key_covers_every_kernel_and_all_that_its_code_imports():
    sources = compiled_sources(ROOT / "adaptd")
    assert {kernel._function.__module__ for kernel in KERNELS.values()} <= sources.keys()
    for module, text in sources.items():
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("adaptd"):
                for alias in node.names:
                    assert {node.module, f"{node.module}.{alias.name}"} & sources.keys(), module


def test_an_edit_changes_the_key_only_where_compiled_code_can_see_it(install):
    def key_after_editing(name):
        with (install / "adaptd" / name).open("a") as file:
            file.write("\nEDITED = 1\n")
        return hash(repr(compiled_sources(install / "adaptd")))

    first = key_after_editing("cli/serve.py")
    assert key_after_editing("daemon/server.py") == key_after_editing("client/client.py") == first
    assert len({first, *map(key_after_editing, ["schema/optimizers.py", "protocol/limits.py"])}) == 3


def test_new_folders_and_every_way_to_import_are_followed(folder):
    texts = {
        "deep/er/kernel": "from adaptd.native.jit import compiled\nfrom ..near import (\n  A,  # a, b\n  B,\n)\n",
        "deep/near": "import os, adaptd.far as far\nfrom adaptd.deep import other",
        "deep/other": "",
        "far": "",
        "unrelated": "import adaptd.far",
    }
    for name, text in texts.items():
        (folder / "adaptd" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "adaptd" / f"{name}.py").write_text(text)
    expected = ["adaptd.deep.er.kernel", "adaptd.deep.near", "adaptd.deep.other", "adaptd.far"]
    assert list(compiled_sources(folder / "adaptd")) == expected


def test_a_running_daemon_needs_neither_its_cache_nor_its_package(serve, folder, install):
    cache = folder / "cache"
    shutil.copytree(build_folder(), cache / build_folder().name)
    served = serve(env={**os.environ, "ADAPTD_CACHE": str(cache), "PYTHONPATH": str(install)}, cwd=install)
    shutil.rmtree(cache)
    shutil.rmtree(install / "adaptd")
    with served.connect(shared_memory=True, timeout=60) as client:
        opened = client.create("s", spec(dtype="float32"))
        assert opened.step([1, 1, 1])["x"][0] == -1
        opened.configure(optimizer={"name": "rls", "forgetting": 0.99}, params={"x": {"max_rate": 5.0}})
        opened.snapshot("kept")
        assert opened.status()["optimizer"] == "rls" and client.status()["store"]["ok"]
    assert served.stop() == 0 and "Traceback" not in served.log and not cache.exists()


def test_a_kernel_still_loads_after_the_cache_is_deleted_and_the_package_removed(folder, install):
    program = """
import shutil, sys
from adaptd.engine import loop
from adaptd.native import cache
before = cache.build_folder()
shutil.rmtree(before.parent), shutil.rmtree("adaptd")
loop.PAUSE.loaded
sys.exit(cache.build_folder() != before)
"""
    environment = {**os.environ, "ADAPTD_CACHE": str(folder / "cache"), "PYTHONPATH": str(install)}
    subprocess.run([sys.executable, "-c", program], env=environment, cwd=install, check=True)
