import adaptd


def test_a_client_that_opened_nothing_always_closes(client):
    for _ in range(2000):
        adaptd.connect(str(client.endpoint)).close()
