"""Deploys Laravel apps over SSH without hurting their queues.

The names of `deploykit.api` can be had from here. They are imported on first use, so that the
command line does not pay for them.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deploykit.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        api = import_module("deploykit.api") if name[0].isupper() or name in _VERBS else None
        if api and name in api.__all__:
            return getattr(api, name)
        raise AttributeError(f"module 'deploykit' has no attribute {name!r}")

    class _Audit(ModuleType):
        """`deploykit.audit` is the package of rules. Calling it is calling `api.audit`."""

        def __call__(self, *arguments: Any, **options: Any) -> Any:
            return import_module("deploykit.api").audit(*arguments, **options)

    _VERBS = ("deploy", "rollback")  # any other lower-case name is a module's, yet to be imported
    import_module("deploykit.audit").__class__ = _Audit
