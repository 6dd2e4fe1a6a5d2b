"""Models of other libraries as flowc's. Each module imports its library only when it is used."""
