"""The Google ADK target. Generating needs no ADK: only `runtime` and `client` import it."""

from flowc_adk.compile.generator import AdkTarget

target = AdkTarget()
