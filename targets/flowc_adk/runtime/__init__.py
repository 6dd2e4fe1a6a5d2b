"""What generated ADK code runs on."""

from flowc_adk.runtime.factory import Nodes, app_of, flow_of, forcing_workflow

__all__ = ["Nodes", "app_of", "flow_of", "forcing_workflow"]
