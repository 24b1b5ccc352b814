import json
import math

import numpy as np

from adaptd.display.finite import finite
from adaptd.display.text import print_table
from adaptd.display.values import subscript
from adaptd.protocol.layout import Layout


def test_what_is_not_finite_becomes_null_or_is_left_out():
    data = {"a": math.inf, "b": (1, np.float32("nan")), "c": {"d": np.array([[1.0, -np.inf]]), "e": None}}
    assert json.loads(json.dumps(finite(data))) == {"b": [1, None], "c": {"d": [[1.0, None]]}}
    assert finite(data, keep_keys=True) == {"a": None, "b": [1, None], "c": {"d": [[1.0, None]], "e": None}}


def test_a_subscript_names_the_element_that_a_command_would_take_it_for():
    for shape in ((), (3,), (2, 3), (2, 1, 2)):
        layout = Layout([("x", shape, None)])
        for offset in range(layout.size):
            assert layout.elements("x" + subscript(shape, offset)) == slice(offset, offset + 1)


def test_a_table_lines_up_wide_letters_and_escapes_control_characters(capsys):
    print_table(("name", "n"), [("関節", 1), ("\x1b[2J", 22)])
    assert capsys.readouterr().out.splitlines() == ["name     n", "関節     1", r"\x1b[2J  22"]
