"""Starts and resumes runs on ADK: flowc's runner, and the driver that parity checks use."""
