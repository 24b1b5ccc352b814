"""Damaged and oversized .npy and .npz files."""

import io
import tracemalloc
import zipfile

import numpy as np
import pytest

from adaptd import Invalid
from adaptd.client.transfer.value_files import read_json, read_npz
from adaptd.protocol.limits import MAX_ELEMENTS
from adaptd.schema.config import load_config
from tests.support import spec


def npy_bytes(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def naming(path, count=1):
    params = {f"p{index}": {"init": str(path), "min": -1, "max": 1} for index in range(count)}
    return {**spec(), "params": params}


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore")
def test_no_damaged_header_gives_a_traceback(folder):
    whole, refused = npy_bytes(np.zeros(3)), 0
    damaged = [whole[:at] + bytes([byte]) + whole[at + 1 :] for at in range(72) for byte in b"\0(-'[9\xff"]
    damaged += [whole.replace(b"(3,), }" + b" " * 30, shape.ljust(37)) for shape in (b"(%d,)}" % 10**30, b"(True,)}")]
    for content in [*damaged, b"", whole[:-1]]:
        (folder / "a.npy").write_bytes(content)
        with zipfile.ZipFile(folder / "a.npz", "w") as archive:
            archive.writestr("x.npy", content)
        for read in (
            lambda: load_config({"sets": {"s": naming(folder / "a.npy")}}),
            lambda: read_npz(folder / "a.npz"),
        ):
            try:
                read()
            except Invalid:
                refused += 1
    assert refused > 800


def test_an_archive_of_zeros_is_refused_before_it_is_unpacked(folder):
    np.savez_compressed(folder / "a.npz", x=np.zeros(MAX_ELEMENTS, np.int8), y=np.zeros(1))

    def read():
        with pytest.raises(Invalid, match="16,777,217 elements are past the limit"):
            read_npz(folder / "a.npz")

    assert peak_bytes(read) < 2**20


def test_a_description_cannot_be_far_longer_than_its_values(folder):
    np.savez_compressed(folder / "a.npz", x=np.zeros(1), __adaptd__=b"[" + b"0," * 2**21 + b"0]")
    with pytest.raises(Invalid, match="more numbers than"):
        read_npz(folder / "a.npz")


def test_a_file_that_is_named_many_times_is_loaded_once(folder):
    np.save(folder / "a.npy", np.zeros(2**20, np.int8))

    def load():
        assert len(load_config({"sets": {f"s{i}": naming(folder / "a.npy") for i in range(20)}}).sets) == 20
        with pytest.raises(Invalid, match=r"p16\.init: .* takes the set past the limit"):
            load_config({"sets": {"s": naming(folder / "a.npy", 40)}})

    assert peak_bytes(load) < 5 * 8 * 2**20


@pytest.mark.parametrize(
    ("value", "cause"), [("9" * 5000, "digits"), ("[" * 30_000, "too deeply")], ids=["long", "deep"]
)
def test_text_past_pythons_own_limits_is_refused(folder, value, cause):
    (folder / "a.toml").write_text(f"x = {value}")
    (folder / "a.json").write_text(f'{{"x": {value}}}')
    for read, name in ((load_config, "a.toml"), (read_json, "a.json")):
        with pytest.raises(Invalid, match=cause):
            read(folder / name)
