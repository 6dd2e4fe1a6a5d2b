"""Gathers what a flow needs into a folder that can be deployed alone. See docs/deploying.md."""
