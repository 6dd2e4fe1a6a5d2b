"""Recognises the objects of other libraries without importing those libraries."""

import sys


def is_instance_of(value: object, module: str, name: str) -> bool:
    """If the class's module is not loaded, nothing can be an instance of it."""
    cls = getattr(sys.modules.get(module), name, None)
    return cls is not None and isinstance(value, cls)
