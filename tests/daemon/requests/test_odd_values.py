import pytest
import zmq

from adaptd.protocol import wire
from adaptd.protocol.endpoints import Port
from tests.daemon.valid_requests import ODDITIES, valid_requests
from tests.support import spec


def with_one_replaced(tree, value):
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        for replacement in (value, *with_one_replaced(tree[key], value)):
            changed = tree.copy()
            changed[key] = replacement
            yield changed


@pytest.mark.filterwarnings("error")
def test_no_odd_value_at_any_place_in_a_request_is_an_internal_error(client):
    client.create("s", spec())
    control, failed = client.dialer.dial(zmq.DEALER, Port.CONTROL, rcvtimeo=60_000), []
    with control:
        for value in [*ODDITIES, "x", -1, float("nan")]:
            for request in valid_requests("s"):
                for changed in with_one_replaced(request, value):
                    control.send(wire.pack(changed))
                    if wire.unpack(control.recv()).get("reason") == "failed":
                        failed.append(changed)
    assert not failed
