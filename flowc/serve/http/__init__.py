"""A task service over HTTP. It needs the `serve` extra."""

from flowc.errors import MissingExtra

try:
    from flowc.serve.http.app import create_app
except ModuleNotFoundError as error:
    raise MissingExtra("Serving over HTTP", "serve") from error

__all__ = ["create_app"]
