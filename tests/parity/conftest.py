import pytest
from support.postgres import fresh_database

from flowc_parity.canonical.processes import PRELOAD

PRELOAD += [
    "flowc.ir.validation",
    "flowc.stores.postgres",
    "flowc_adk.client.native",
    "flowc_adk.client.runner",
    "flowc_langgraph.client.native",
    "flowc_langgraph.client.runner",
    "flowc_langgraph.steps",
    "flowc_parity.canonical",
    "google.adk.agents.llm_agent",
    "google.adk.apps.app",
    "google.adk.sessions.database_session_service",
    "jinja2",
    "langgraph.checkpoint.postgres",
    "langgraph.checkpoint.sqlite",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.ext.asyncio",
]


@pytest.fixture(params=["local", "langgraph", "adk"])
def target(request):
    return request.param


@pytest.fixture(scope="session")
def database():
    return fresh_database()


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("database")
    return str(tmp_path / "runs.db")
