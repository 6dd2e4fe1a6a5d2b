"""What generated ADK code runs on."""

from flowc_adk.runtime.factory import Nodes, forcing_workflow

__all__ = ["Nodes", "forcing_workflow"]
