"""Starts and resumes runs on Temporal: flowc's runner, and the driver that parity checks use."""
