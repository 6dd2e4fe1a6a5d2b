"""The one interface for running a flow on any target, and the local runner."""
