import pytest
from support import missing
from support.temporal import temporal, temporal_server, with_a_worker_beside  # noqa: F401

from flowc_temporal import target


@pytest.fixture(autouse=True)
def _server(temporal):  # noqa: F811
    if not target.is_installed():
        missing("the temporal extra is not installed")


@pytest.fixture(params=["own", "outside"])
def either_worker(request, monkeypatch):
    """Makes `compile_flow` give runners of each kind in turn."""
    if request.param == "outside":
        monkeypatch.setattr(target, "runner", with_a_worker_beside)
    return request.param
