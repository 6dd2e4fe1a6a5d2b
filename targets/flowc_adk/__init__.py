"""The Google ADK target. Generating needs no ADK: only `runtime` and `runner` import it."""

from flowc_adk.generator import AdkTarget

target = AdkTarget()
