"""`FLOWC_RANDOM_FLOWS=1000` runs the long form."""

import os

import pytest

from flowc_parity.random_flows import check_random

COUNT = int(os.environ.get("FLOWC_RANDOM_FLOWS", 0))
SAMPLE = {"local": 200, "langgraph": 50, "adk": 50}


@pytest.mark.timeout(3600)
def test_random_flows_follow_the_rules(target):
    count, progress = COUNT or SAMPLE[target], []
    failure = check_random(count, 1, [target], progress.append)
    assert failure is None, str(failure)
    assert progress == list(range(1, count + 1))
