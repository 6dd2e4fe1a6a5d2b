import os
import signal
import tempfile

from support.temporal import temporal, temporal_server  # noqa: F401 - one server for all

# Before any engine is imported: nothing in the tests may call home.
os.environ.update(
    DO_NOT_TRACK="1",
    LANGGRAPH_CLI_NO_ANALYTICS="1",
    LANGGRAPH_NO_VERSION_CHECK="true",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OTEL_SDK_DISABLED="true",
    TEMPORAL_VERSION_CHECK_DISABLED="1",
)
# The key that flowc makes for a deployed graph is kept there, and not among the user's own files.
_data_home = tempfile.TemporaryDirectory(prefix="flowc-data-")
os.environ["XDG_DATA_HOME"] = _data_home.name
os.environ.pop("FLOWC_SECRET_KEY", None)
# A shell's background job ignores Ctrl-C, and so would the tests that press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
