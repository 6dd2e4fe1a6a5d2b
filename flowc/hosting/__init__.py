"""How a run is opened, stepped and logged in an engine. Targets get it from `flowc.engine`."""
