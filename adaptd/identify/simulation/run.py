"""`adaptd identify` for a model that is simulated, from the files that it reads to those that it writes."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from adaptd.display.values import subscript
from adaptd.identify import results
from adaptd.identify.motion import LEARNED_SHARE
from adaptd.identify.options import IdentifyOptions, since_start
from adaptd.identify.plotter import Plotter
from adaptd.identify.simulation.certainty import Certainty, certainty
from adaptd.identify.simulation.fit import Fit, fit, prior_stds, refit
from adaptd.identify.simulation.model_file import load_python
from adaptd.identify.simulation.recording import Recording
from adaptd.identify.simulation.scoring import beyond_noise, compare
from adaptd.identify.simulation.signals import Signals, read_signals
from adaptd.identify.verdict import Errors
from adaptd.models.simulated import Simulated
from adaptd.protocol.errors import Invalid, quoted

_PLOT, _MJCF = "simulation.png", "identified.xml"
_TITLE = "The model, simulated on data that was not learned from"
_IDENTIFIED = 0.5  # a value counts as identified once its std is below this share of the prior's
_MISFIT_PERCENT = 20.0
_MOST_REPEATED = 0.1  # of the measurements
_SIGNIFICANT, _LEAST_DELAY = 4.0, 0.25  # standard errors, and intervals between samples


def identify(options: IdentifyOptions, plot: Plotter) -> dict[str, Any]:
    """Returns what `--json` prints."""
    results.check_free(options, (_PLOT, _MJCF))
    name, model = _model(options)
    with _about(options.log):
        signals, recording = _read(options, options.log, model)
    if options.validate:
        with _about(options.validate):
            first, (unseen_signals, unseen) = recording, _read(options, options.validate, model)
    else:
        cut = int(recording.motion_reached_at(LEARNED_SHARE))
        first, unseen, unseen_signals = recording.within(0, cut), recording.within(cut, signals.times.size), signals

    # A time in the wrong unit looks like any other misfit, so a complaint says how it was read.
    with _about(f"{options.log}, read as samples {recording.interval:.3g} s apart"):
        if not (first.pieces and unseen.pieces):
            raise Invalid("it is too short to learn from one part and check on another; record for longer")
        found = fit(model, first)
        comparison = compare(found, unseen, unseen_signals)
        errors = beyond_noise(comparison)
        if problem := errors.fault("the starting values", must_improve=False):
            way_out = "check the order, signs and units of --inputs and --outputs, and the parameters' bounds"
            raise Invalid(f"{problem}. Nothing was saved; {way_out}")
        plot.draw(comparison, _TITLE)
        if not options.validate and (whole := refit(found, recording)).linear.is_finite:
            found = found._replace(solution=whole)
        sure = certainty(found.solution, prior_stds(model))
        shares = sure.stds / prior_stds(model)
        if np.linalg.eigvalsh(sure.correlation * np.outer(shares, shares))[0] > _IDENTIFIED**2:
            raise Invalid("it tells nothing about the model's values; record the machine while its inputs vary")
    return {
        **comparison.report(),
        "samples": {"learned": found.solution.stretches.recording.count, "checked": unseen.count},
        "interval_s": recording.interval,
        "stretch_s": found.longest and found.longest * recording.interval,
        "still": comparison.still,
        "params": results.params_report(model.params, *map(model.layout.split, (found.solution.values, sure.stds))),
        "unidentified": _elements(model, shares > _IDENTIFIED),
        "warnings": list(_warnings(model, found, sure, errors, recording)),
        "files": _save(options, name, model, found, sure, plot, 1 / recording.interval),
    }


@contextmanager
def _about(log: Path | str) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise Invalid(f"{log}: {error}") from None


def _model(options: IdentifyOptions) -> tuple[str, Simulated]:
    """With the name of its set."""
    if options.model.suffix == ".py":
        name, model = load_python(options.model, options.model_name)
    else:
        from adaptd.identify.simulation.mjcf_file import load_mjcf  # MuJoCo is optional

        name, model = options.model.stem, load_mjcf(options.model, options.params)
    return re.sub(r"\W", "_", name)[:64], model


def _read(options: IdentifyOptions, path: Path, model: Simulated) -> tuple[Signals, Recording]:
    signals = read_signals(options, path, getattr(model, "path", None))
    times = since_start(signals.times)
    used = options.chosen(times) if path is options.log else slice(None)
    recording = Recording.of(times[used], signals.inputs[used], signals.outputs[used])
    try:
        model.check(recording.samples.inputs[0], recording.samples.outputs[0])
    except Invalid as error:
        problem = str(error).replace("give NaN", "give an empty name").replace("the sample has", "the log gives")
        raise Invalid(f"--inputs and --outputs do not fit the model: {problem}") from None
    return signals, recording


def _elements(model: Simulated, which: np.ndarray) -> list[str]:
    fields = model.layout.fields.items()
    return [
        name + subscript(field.shape, int(i))
        for name, field in fields
        for i in np.flatnonzero(which[field.start : field.stop])
    ]


def _warnings(model: Simulated, found: Fit, sure: Certainty, errors: Errors, recording: Recording) -> Iterator[str]:
    if (share := recording.repeated) > _MOST_REPEATED:
        yield f"{share:.0%} of the measurements were left out, since they share a stamp; log a finer time"
    if (percent := errors.percent(errors.after)) > _MISFIT_PERCENT:
        yield f"the model is {percent:.0f}% off beyond the noise, so the values may be further off than their std says"
    values, is_free = found.solution.values, model.low < model.high
    # A value at a bound of 0 is an effect that the machine does not have.
    for name in _elements(model, is_free & (values != 0) & ((values <= model.low) | (values >= model.high))):
        yield f"{quoted(name)} is at its bound, so the other values may be off too; widen the bound"
    least_delay = max(_SIGNIFICANT * sure.delay_std, _LEAST_DELAY * recording.interval)
    if model.delay_element is None and abs(sure.delay) > least_delay:
        amount = f"about {abs(sure.delay):.2g} s {'later' if sure.delay > 0 else 'earlier'}"
        yield f"the inputs act {amount} than their stamps say, which biases the values; learn a delay"


def _save(
    options: IdentifyOptions, name: str, model: Simulated, found: Fit, sure: Certainty, plot: Plotter, hz: float
) -> list[str]:
    params = json.loads(json.dumps(model.params, default=lambda array: array.tolist()))  # TOML takes no arrays of NumPy
    values, stds = model.layout.split(found.solution.values), model.layout.split(sure.stds)
    writers: results.Writers = {
        results.VALUES: results.values_writer(name, params, values, stds, sure.correlation),
        results.CONFIG: results.config_writer(name, params, hz),
        _PLOT: plot.write,
    }
    files = results.save(options, writers)
    if write := getattr(model, "write", None):
        write(found.solution.values, options.output / _MJCF)
        files.append(str(options.output / _MJCF))
    return files
