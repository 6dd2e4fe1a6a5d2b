"""Write an agent workflow once; run it locally, on LangGraph, on Google ADK or on Temporal.

Names are imported when first used, so that `import flowc` stays quick. `__init__.pyi` lists them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
