"""The command line: one module a command, imported only when it is used."""

import sys

# Where typing_extensions is installed, msgspec imports it, and with it `inspect`. That takes a
# twentieth of a warm lint, and msgspec needs none of it on the Pythons that bzlyard supports.
if "typing_extensions" not in sys.modules:
    sys.modules["typing_extensions"] = None  # type: ignore[assignment]
    try:
        import msgspec  # noqa: F401
    finally:
        del sys.modules["typing_extensions"]
