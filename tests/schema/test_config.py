import codecs
import math
import unicodedata

import numpy as np
import pytest

import adaptd
from adaptd.schema.advice import advice
from adaptd.schema.changes import configured, same
from adaptd.schema.config import load_config
from adaptd.schema.sets import SetSpec
from tests.support import ROOT, spec

CLEAN = """\
[sets."größe"]
rate_hz = 1000
optimizer = { name = "adamw", lr = 1e-4 }

[sets."größe".params]
"dämpfung" = { init = 0.0, min = 0.0, max = 5.0, unit = "N·s" }
friction = { init = [0.5, 0.5], min = -inf, max = inf }
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "arm.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(tmp_path / "arm.toml")

    return load


@pytest.mark.parametrize(
    "variant",
    [
        codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("adamw", "AdamW"),
        CLEAN.replace("1000", "1e3").replace("5.0", "5"),
        unicodedata.normalize("NFD", CLEAN),
    ],
    ids=["windows", "case", "numbers", "decomposed"],
)
def test_a_file_as_people_save_it_equals_a_clean_one(load, variant):
    assert same(load(variant).model_dump(), load(CLEAN).model_dump())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("init = 0.0", "init = 7.0", "sets.größe.params.dämpfung: init 7.0 is above max 5.0"),
        ("min = 0.0, ", "", 'sets.größe.params.dämpfung: "min" is required'),
        ("min = -inf", "min = [0, 1]", "friction: init 0.5 is below min 1.0 (element 1)"),
        ("min = -inf", "min = [0, 0, 0]", "min has shape (3,), but the parameter has shape (2,)"),
        ("[0.5, 0.5]", "[0.5, [0.5]]", "friction.init: it has rows of different lengths"),
        ("[0.5, 0.5]", "[0.5, true]", "friction.init: it must hold numbers, not true or false"),
        ("init = 0.0", "init = nan", "init: must not hold nan"),
        ("init = 0.0", 'init = "0,5"', 'init: it must be a number or an array of numbers, not "0,5"'),
        ("init = 0.0", 'init = "gone.npy"', "gone.npy: No such file or directory"),
        ("init = 0.0", "init = 0.0, shape = [99999, 99999]", "past the limit of 16,777,216 elements"),
        ("init = 0.0", "init = 0.0, max_rate = 1e-14", "max_rate 1e-14 is too small for float64"),
        ("rate_hz", "rate", 'sets.größe: unknown key "rate"; did you mean "rate_hz"?'),
        ("rate_hz", "outputs", 'sets.größe: unknown key "outputs"; it belongs to the optimizer'),
        ("1000", "20000", "rate_hz: must be less than or equal to 10000, not 20000"),
        ("1000", "true", "rate_hz: must be a valid number, not True"),
        ("adamw", "adan", 'sets.größe.optimizer: no optimizer "adan"; there are "sgd", '),
        ("lr = 1e-4", "momentum = 0.9", 'sets.größe.optimizer: unknown key "momentum"'),
        ("1e-4", '"1e-4"', 'optimizer.lr: must be a valid number, not "1e-4"'),
        ("1e-4", "inf", "optimizer.lr: must be a finite number"),
        ("1e-4", "0,0001", "not valid TOML: "),
        ("rate_hz = ", "rate_hz =\xa0", '(at line 2, column 10): "rate_hz =\\xa01000"'),
        ("[sets.", "[set.", 'unknown key "set"; did you mean "sets"?'),
        ("friction", '"da\u0308mpfung"', "is there twice, in two Unicode spellings"),
        ("friction", '"a\\u001b[2J"', "printable characters"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_cause(load, old, new, message):
    with pytest.raises(adaptd.Invalid) as error:
        load(CLEAN.replace(old, new))
    assert "arm.toml: " in str(error.value)
    assert message in str(error.value)
    assert str(error.value).isprintable()


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(load, encoding):
    with pytest.raises(adaptd.Invalid, match="line 1 is not UTF-8 text"):
        load(CLEAN.encode(encoding))


def test_an_npy_path_is_relative_to_the_config(load, tmp_path):
    np.save(tmp_path / "w.npy", np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3)))
    with (
        adaptd.Daemon(load(CLEAN.replace("[0.5, 0.5]", '"w.npy"'))) as daemon,
        adaptd.connect(daemon.endpoint) as client,
    ):
        p = client.open(unicodedata.normalize("NFD", "größe")).latest()
        assert p["friction"].tolist() == [[0, 1, 2], [3, 4, 5]]
        assert p[unicodedata.normalize("NFD", "dämpfung")] == 0
        with pytest.raises(adaptd.Invalid, match="only a config file can name a .npy file"):
            client.create("s", spec(6, param={"init": str(tmp_path / "w.npy")}))


def test_a_pickled_npy_is_not_loaded(load, tmp_path):
    np.save(tmp_path / "w.npy", np.array([{}], object))
    with pytest.raises(adaptd.Invalid, match="not an array of numbers"):
        load(CLEAN.replace("[0.5, 0.5]", '"w.npy"'))


def test_advice_points_out_uneven_ranges_and_large_steps():
    params = {"gain": {"init": 0, "min": 0, "max": 100}, "friction": {"init": 0, "min": 0, "max": 0.05}}
    uneven, large = advice("arm", SetSpec.check({**spec(optimizer="adam"), "params": params}))
    assert '"gain" and "friction" differ 2000-fold' in uneven
    assert 'move "friction" by 2.0% of its range' in large


def test_a_set_without_an_optimizer_gets_adam_and_no_advice_on_its_steps():
    params = {"gain": {"init": 0, "min": 0, "max": 100}, "friction": {"init": 0, "min": 0, "max": 0.05}}
    tuned = SetSpec.check({"rate_hz": 100, "params": params})
    assert tuned.table() == SetSpec.check({"rate_hz": 100, "optimizer": "adam", "params": params}).table()
    assert advice("gains", tuned) == []


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.name)
def test_the_shipped_configs_are_valid(path):
    assert load_config(path).sets


def test_configure_merges_tables_and_none_brings_back_a_default():
    old = SetSpec.check(spec(optimizer={"name": "adam", "beta1": 0.5}, clip_norm=2, param={"max_rate": 1}))
    new = configured(old, {"lr": 0.5, "clip_norm": None, "params": {"x": {"max_rate": None}}})
    assert (new.optimizer.lr, new.optimizer.beta1, new.clip_norm, new.params["x"].max_rate) == (
        0.5,
        0.5,
        None,
        math.inf,
    )
    assert configured(old, {"optimizer": "AdaDelta"}).optimizer.lr == 1
    for changes in ({"dtype": "float32"}, {"clock": "steps"}, {"params": {"y": {}}}, {"lr": -1}, {"rho": 0.5}):
        with pytest.raises(adaptd.Invalid):
            configured(old, changes)
