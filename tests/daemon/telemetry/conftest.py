import pytest

from adaptd.client.telemetry import Telemetry


@pytest.fixture(autouse=True)
def _nothing_swallowed(caplog):
    """The telemetry thread outlives its own faults, which must still fail a test."""
    yield
    assert not [record for record in caplog.get_records("call") if "telemetry failed" in record.message]


@pytest.fixture
def telemetry(daemon):
    with Telemetry(daemon.endpoint) as subscriber:
        yield subscriber
