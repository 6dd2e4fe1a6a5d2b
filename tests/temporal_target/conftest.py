import pytest
from support import missing
from support.temporal import with_a_worker_beside

from flowc_temporal import target


@pytest.fixture(autouse=True)
def _server(temporal):
    if not target.is_installed():
        missing("the temporal extra is not installed")


@pytest.fixture(params=["own", "outside"])
def either_worker(request, monkeypatch):
    """Makes `compile_flow` give runners of each kind in turn."""
    if request.param == "outside":
        monkeypatch.setattr(target, "runner", with_a_worker_beside)
    return request.param
