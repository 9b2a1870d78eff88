"""A model behind HTTP. It uses only `Model`, so an exported folder is served without torch."""

from recurra.errors import import_extra

for _module in ("fastapi", "fastapi_offline", "uvicorn"):
    import_extra(_module, "serve", "Serving")

from recurra.serving.app import create_app  # noqa: E402
from recurra.serving.listening import serve  # noqa: E402

__all__ = ["create_app", "serve"]
