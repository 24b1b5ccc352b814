"""python -m tests.replay.make_fixture writes the fixture of a new recording format. An old one is never made anew."""

from pathlib import Path
from unittest import mock

import numpy as np

import adaptd
from adaptd.monitor.exporters.inputs import InputStream
from adaptd.monitor.exporters.recording import Recording
from adaptd.schema.recordings import FORMAT
from tests.replay.support import fit_rows
from tests.support import spec

SETS = {
    "plain": spec(screen=False, guard={"max_loss": 10.0, "smooth_s": 0.0, "for_s": 0.0}),
    "fit": spec(3, {"name": "rls"}, {"max_rate": 1000.0}, dtype="float32"),
}


def main():
    with (
        mock.patch("adaptd.client.control._caller", lambda: "fixture"),
        adaptd.Daemon({"sets": SETS}) as daemon,
        adaptd.connect(daemon.endpoint) as client,
        Recording(Path(__file__).with_name(f"format-{FORMAT}.mcap"), has_inputs=True) as out,
    ):
        plain, fit, stream = client.open("plain"), client.open("fit"), InputStream(client)
        plain.step([-1, -2, -3], loss=1.0)
        plain.freeze("x[2]")
        fit_rows(fit, 200)
        out.write_inputs(stream.news())

        plain.step([-1, -1, -1], loss=1.0)
        plain.configure(lr=0.5)
        plain.step([-1, -1, -1], loss=1.0)
        plain.trial({"x": [9.0, 9.0, 3.0]}, for_s=60)
        plain.step([-1, -1, -1], loss=99.0)
        fit_rows(fit, 50, seed=1)
        fit.fit(np.eye(3), [1.0, 2.0, 3.0], [1.0, 0.5, 2.0])
        fit.reset(immediate=True)
        out.write_inputs(stream.news())

        client.delete("fit")
        client.create("fit", SETS["fit"]).assign({"x": [4.0, 5.0, 6.0]}, immediate=True)
        out.write_inputs(stream.news(last=True))


if __name__ == "__main__":
    main()
