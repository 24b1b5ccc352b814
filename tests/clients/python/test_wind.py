import re
from importlib.util import find_spec

import pytest

from tests.support import ROOT, cli, missing


@pytest.mark.slow
def test_an_adapted_layer_holds_the_path_about_as_well_as_a_tuned_kalman_filter(folder):
    if not find_spec("torch"):
        missing("torch")
    printed = cli(ROOT / "clients/python/wind.py", folder / "wind.png").stdout
    unadapted, integrator, kalman, adapted = map(float, re.findall(r"(\S+) cm", printed))
    assert adapted < min(unadapted / 10, integrator / 4, 1.5 * kalman)
    assert (folder / "wind.png").stat().st_size
