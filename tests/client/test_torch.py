import copy
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import adaptd
from tests.support import missing, until

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def shared_memory():
    """A module only calls its opened set, so one transport is enough."""
    return None


@pytest.fixture
def torch():
    if not find_spec("torch"):
        missing("torch")
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def adapt(torch, client):
    from adaptd.client.torch import AdaptedModule

    def create(module, **settings):
        defaults = {"rate_hz": 200, "optimizer": {"name": "sgd", "lr": 0.5}, "min": -10.0, "max": 10.0}
        return AdaptedModule.create(client, "net", module, **{**defaults, **settings})

    return create


def weights_of(module):
    return np.concatenate([weights.detach().double().numpy().ravel() for weights in module.parameters()])


def backward_ones(module):
    sum(weights.sum() for weights in module.parameters()).backward()


def test_importing_adaptd_does_not_import_torch():
    subprocess.run([sys.executable, "-c", "import adaptd, sys; assert 'torch' not in sys.modules"], check=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
def test_steps_match_torch_optim(torch, adapt, dtype, tolerance):
    nn, kind = torch.nn, getattr(torch, dtype)
    module = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Tanh(), nn.Flatten(), nn.Linear(12, 2))
    module.to(dtype=kind, memory_format=torch.channels_last)  # its memory is not in logical order
    twin, inputs = copy.deepcopy(module), torch.randn(5, 2, 3, 3, dtype=kind)
    adapted = adapt(module, optimizer={"name": "adam", "lr": 0.01})
    optimizer = torch.optim.Adam(twin.parameters(), lr=0.01)
    for _ in range(20):
        loss = module(inputs).square().mean()
        loss.backward()
        adapted.step(loss)
        optimizer.zero_grad()
        twin(inputs).square().mean().backward()
        optimizer.step()
    np.testing.assert_allclose(weights_of(module), weights_of(twin), atol=tolerance)
    status = adapted.opened.status()
    assert (status["dtype"], status["loss"]) == (dtype, loss.item())


def test_push_leaves_the_module_alone_until_load_writes_in_place(torch, adapt):
    module = torch.nn.Linear(3, 2)
    adapted, before, address = adapt(module), weights_of(module), module.weight.data_ptr()
    backward_ones(module)
    assert until(lambda: not adapted.opened.latest().stale) and adapted.push()
    until(lambda: adapted.opened.latest().version != adapted.values.version)
    assert np.array_equal(weights_of(module), before) and module.weight.grad is None
    adapted.load()
    np.testing.assert_allclose(weights_of(module), before - 0.5, atol=1e-6)
    assert module.weight.data_ptr() == address


def test_creating_again_loads_what_was_learned(torch, adapt):
    first, second = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    adapted = adapt(first)
    backward_ones(first)
    adapted.step()
    adapt(second)
    assert np.array_equal(weights_of(first), weights_of(second))


def test_frozen_tied_unused_scalar_sparse_and_half_precision_parameters(torch, adapt):
    module = torch.nn.Module()
    module.fixed = torch.nn.Parameter(torch.ones(2), requires_grad=False)
    module.gain = module.same_gain = torch.nn.Parameter(torch.tensor(2.0))
    module.unused = torch.nn.Parameter(torch.ones(2))
    module.small = torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16))
    module.table = torch.nn.Embedding.from_pretrained(torch.ones(2, 1), freeze=False, sparse=True)
    adapted = adapt(module)
    looked_up = module.table(torch.tensor([1])).square().sum() / 2
    (module.gain + module.same_gain + module.small.sum() + looked_up).backward()
    assert list(adapted.step()) == ["gain", "unused", "small", "table.weight"]
    assert weights_of(module).tolist() == [1, 1, 1, 1, 1, 0.5, 0.5, 1, 0.5]


def test_a_refused_step_changes_nothing_and_does_not_poison_the_next(torch, adapt):
    module = torch.nn.Linear(3, 2)
    adapted, before = adapt(module), weights_of(module)
    module(torch.full((3,), torch.nan)).sum().backward()
    with pytest.raises(adaptd.Refused) as refusal:
        adapted.step()
    assert refusal.value.reason == "non_finite" and np.array_equal(weights_of(module), before)
    backward_ones(module)
    adapted.step()
    np.testing.assert_allclose(weights_of(module), before - 0.5, atol=1e-6)


def test_a_gradient_of_replaced_weights_is_refused_once(torch, adapt):
    module = torch.nn.Linear(1, 1, bias=False)
    adapted = adapt(module)
    adapted.opened.assign({"weight": [[3.0]]})
    backward_ones(module)
    with pytest.raises(adaptd.Refused):
        adapted.step()
    backward_ones(module)
    adapted.step()
    assert module.weight.item() == 2.5


def test_a_module_boots_on_its_own_weights_and_follows_the_set_when_it_appears(torch, adapt, client):
    from adaptd.client.torch import AdaptedModule

    booting, trained = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    before = weights_of(booting)
    fallback = {name: weights.detach().numpy() for name, weights in booting.named_parameters()}
    adapted = AdaptedModule(client.open("net", fallback=fallback), booting)
    assert adapted.load().stale and np.array_equal(weights_of(booting), before)
    adapt(trained)
    until(lambda: not adapted.load().stale)
    assert np.array_equal(weights_of(booting), weights_of(trained))


def test_mistakes_name_their_cause(torch, adapt):
    from adaptd.client.torch import AdaptedModule

    nn = torch.nn
    adapted = adapt(nn.Linear(3, 2))
    wider = nn.Linear(3, 2)
    wider.extra = nn.Parameter(torch.ones(1))
    for mistake, complaint in [
        (adapted.push, "call backward"),
        (lambda: AdaptedModule(adapted.opened, nn.Linear(2, 3)), r'"weight" has shape \(2, 3\), not \(3, 2\)'),
        (lambda: AdaptedModule(adapted.opened, nn.Linear(3, 2, bias=False)), 'does not train "bias"'),
        (lambda: AdaptedModule(adapted.opened, wider), 'lacks "extra"'),
        (lambda: adapt(nn.Tanh()), "nothing to learn"),
        (lambda: adapt(nn.LazyLinear(2)), "run the module once"),
        (lambda: adapt(nn.Linear(1, 1, dtype=torch.complex64)), "is complex"),
        (lambda: adapt(nn.Linear(3, 2), params={}), "come from the module"),
        (lambda: adapt(nn.Linear(3, 2), min=5.0), "below min"),
    ]:
        with pytest.raises(adaptd.Refused, match=complaint):
            mistake()


@pytest.mark.parametrize(("bias", "dtype"), [(True, "float32"), (False, "float64")])
def test_a_layer_learns_by_least_squares_and_keeps_that(torch, client, bias, dtype):
    from adaptd.client.torch import AdaptedLayer

    kind = getattr(torch, dtype)
    truth, linear, fresh = (torch.nn.Linear(6, 3, bias, dtype=kind) for _ in range(3))
    settings = {"min": -5.0, "max": 5.0, "rate_hz": 100, "clock": "steps", "disturbance_s": 0, "max_rate": 50.0}
    first = copy.deepcopy(linear)
    layer = AdaptedLayer.create(client, "head", linear, **settings)
    assert weights_of(linear).tolist() == weights_of(first).tolist()
    for features in torch.randn(20, 6, dtype=kind):
        layer.fit(features, truth(features))
    assert weights_of(linear) == pytest.approx(weights_of(truth), abs=0.02)
    batch = torch.randn(200, 6, dtype=kind)
    assert layer.observe(batch, truth(batch))
    until(lambda: layer.load() and weights_of(linear) == pytest.approx(weights_of(truth), abs=1e-4))
    AdaptedLayer(client.open("head"), fresh)
    assert weights_of(fresh) == pytest.approx(weights_of(truth), abs=1e-4)


def test_what_is_no_layer_or_no_sample_of_it_is_named(torch, client):
    from adaptd.client.torch import AdaptedLayer

    limits = {"min": -5.0, "max": 5.0, "rate_hz": 100}
    with pytest.raises(adaptd.Invalid, match="needs a torch.nn.Linear whose size is known, not Sequential"):
        AdaptedLayer.create(client, "head", torch.nn.Sequential(torch.nn.Linear(2, 2)), **limits)
    layer = AdaptedLayer.create(client, "head", torch.nn.Linear(6, 3), forgetting=0.99, **limits)
    assert layer.opened.spec()["optimizer"]["forgetting"] == 0.99
    with pytest.raises(adaptd.Invalid, match=r"features need shape \(6,\) or \(samples, 6\), not \(7,\)"):
        layer.observe(torch.ones(7), torch.ones(3))
    with pytest.raises(adaptd.Invalid, match=r"has shape \(3, 7\), not \(3, 6\)"):
        AdaptedLayer(layer.opened, torch.nn.Linear(6, 3, bias=False))
