"""Checks that a flow does the same thing on every target."""

import lazy_loader

# Every pytest run imports this package for its plugin, so nothing loads until it is used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
