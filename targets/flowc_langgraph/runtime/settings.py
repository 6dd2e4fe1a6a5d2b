"""What a call's config can say to a flow."""

from __future__ import annotations

from langchain_core.runnables import RunnableConfig

#: Keys of `configurable`: the runner's `Handover`, and what a runner calls `force` and `rerun`.
HANDOVER, FORCE, RERUN = "flowc_handover", "flowc_force", "flowc_rerun"
HOW_TO_FORCE = f'"{FORCE}": True in `configurable`'


def is_forced(config: RunnableConfig) -> bool:
    return config["configurable"].get(FORCE) is True


def is_served(config: RunnableConfig) -> bool:
    """LangGraph's server can delete the checkpoints of one call, which it knows as a run."""
    return "run_id" in config.get("metadata", {})
