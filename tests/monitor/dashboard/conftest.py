from urllib.parse import urlsplit

import pytest

from adaptd.monitor.dashboard import Dashboard
from tests.monitor.dashboard import browsers


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def browser(request):
    with getattr(browsers, request.param)() as new_page:
        yield new_page


@pytest.fixture
def page(browser):
    """Any script error or warning, and any request to another origin, fails the test."""
    with browser() as page:
        page.resize(*browsers.DESKTOP)
        yield page
        assert [fault for fault in page.faults if "net::ERR_" not in fault] == []  # as when the server has stopped
        assert len({urlsplit(url).netloc for url in page.requests if url.startswith("http")}) == 1


@pytest.fixture
def served(client):
    with Dashboard(client) as dashboard:
        yield dashboard
