"""`FLOWC_RANDOM_FLOWS=1000` runs the long form."""

import os

import pytest

from flowc_parity.random_flows import check_random

COUNT = int(os.environ.get("FLOWC_RANDOM_FLOWS", 0))
#: How many, by target and by whether a runner drives them.
SAMPLE = {
    ("local", True): 200,
    ("langgraph", False): 30,
    ("langgraph", True): 40,
    ("adk", False): 30,
    ("adk", True): 40,
}


@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("target", "runner"), SAMPLE)
def test_random_flows_follow_the_rules(target, runner):
    count, progress, fallbacks = COUNT or SAMPLE[target, runner], [], []
    failure = check_random(
        count,
        1,
        [target],
        progress.append,
        runner=runner,
        on_fallback=lambda _, reason: fallbacks.append(reason),
    )
    assert failure is None, str(failure)
    assert progress == list(range(1, count + 1))
    assert fallbacks == []
