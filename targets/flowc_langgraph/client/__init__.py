"""Starts and resumes runs on LangGraph: flowc's runner, and the driver that parity checks use."""
