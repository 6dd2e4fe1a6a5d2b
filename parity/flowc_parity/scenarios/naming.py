"""How a scenario file is named. The pytest plugin needs this without any other import."""

SUFFIXES = (".scenarios.yaml", ".scenarios.yml", ".scenarios.json", ".scenarios.py")
