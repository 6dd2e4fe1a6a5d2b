"""Each module measures flowc and its peers in one run, checks the results, and prints a table."""

import os

os.environ.update(
    AGENT_FRAMEWORK_USER_AGENT_DISABLED="true",
    BURR_TELEMETRY_ENABLED="false",
    DO_NOT_TRACK="1",
    ENABLE_INSTRUMENTATION="false",
    LANGSMITH_TRACING="false",
    OTEL_SDK_DISABLED="true",
    TEMPORAL_VERSION_CHECK_DISABLED="1",
)
