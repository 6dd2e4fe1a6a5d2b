"""What generated ADK code imports."""

from flowc_adk.runtime.factory import Nodes

__all__ = ["Nodes"]
