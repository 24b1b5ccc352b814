"""`adaptd status` and `adaptd top` say the same of a set."""

import numpy as np

from tests.support import cli, spec, until


def printed(client, name):
    return [" ".join(cli(command, name, "-e", client.endpoint).stdout.split()) for command in ("status", "top")]


def test_an_old_loss_is_not_shown_and_a_freeze_is_no_fault(client):
    opened = client.create("a", spec(1))
    opened.step([0.0], loss=0.4321)
    opened.freeze()
    opened.push([0.0])
    until(lambda: opened.status()["since_loss"] > 2)
    for text in printed(client, "a"):
        assert "0.432" not in text and "–" in text
        assert "Frozen: Values are published" in text and "1 while frozen" in text and "refused as" not in text


def test_what_the_learner_knows(client):
    opened, random = client.create("a", spec(2, "rls", clock="steps")), np.random.default_rng(0)
    for step in range(900):
        x = random.normal()
        opened.fit([x, 0.0], (2 if step < 500 else 5) * x + 0.01 * random.normal())
    until(lambda: opened.status()["screened_share"])
    status, top = printed(client, "a")
    for words in (" std ", 'by the data: "x[1]"', "with unexcited elements", "changes noticed: 1"):
        assert words in status and words in top


def test_a_shadows_candidate_and_a_trials_time(client):
    opened = client.create("a", spec(1, {"name": "sgd", "lr": 0.5}, shadow=True))
    opened.fit([1.0], 2.125)
    with opened.trial([3.0], for_s=499):
        status, top = printed(client, "a")
    for words in (" candidate ", "2.125", "Shadow: ", "go back in 4"):
        assert words in status and words in top
