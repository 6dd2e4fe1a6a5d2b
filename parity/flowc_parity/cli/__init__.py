"""`flowc parity` and `flowc init`."""
