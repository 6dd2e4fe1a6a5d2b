from support.browser import page
from support.parity import project

__all__ = ["page", "project"]
