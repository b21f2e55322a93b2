"""Reads a module from HLO text, or through jaxlib from StableHLO or a serialized proto."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

from hlokit.ir import HloError, Module, parse_module
from hlokit.ir.text.decoding import decode
from hlokit.ir.text.parser import read_bytes

_MLIR = re.compile(
    rb'ML\xefR|(?:\xef\xbb\xbf)?(?:\s|//[^\n]*)*+(?:module\s*(?:@|attributes|\{\s*(?:func|sdy|"))'
    rb'|func\.func|"builtin\.module"|#\w+ = )'
)
_PROTO = re.compile(rb"\n[^\x00-\x08]{0,4096}[\x00-\x08\x12\x1a]")  # A name, then binary tags.
_CONVERT_SECONDS = 600


def _converted(data: bytes, form: str, path: str) -> str:
    """A damaged file can crash jaxlib, so a child process reads it."""
    if importlib.util.find_spec("jaxlib") is None:
        raise HloError(f"{path} is {form}, which needs jaxlib; run: pip install 'bzlyard[xla]'")
    command = [sys.executable, "-P", str(Path(__file__).with_name("to_hlo_text.py")), form]
    try:
        done = subprocess.run(
            command, input=data, capture_output=True, timeout=_CONVERT_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise HloError(f"jaxlib has not read {path} in {_CONVERT_SECONDS} s") from None
    if done.returncode:
        reason = " ".join(done.stderr.decode(errors="replace").split())[-400:]
        raise HloError(f"jaxlib cannot read {path} as {form}: {reason or 'it crashed'}")
    return decode(done.stdout, path)


def read_any(path: str) -> Module:
    """Parses without verifying. `-` is standard input."""
    if path == "-":
        path, data = "<stdin>", read_bytes(sys.stdin.buffer, "<stdin>")
    else:
        try:
            with Path(path).open("rb") as file:
                data = read_bytes(file, path)
        except OSError as error:
            raise HloError(f"cannot read {path}: {error.strerror}") from None
    for pattern, form in ((_MLIR, "StableHLO"), (_PROTO, "HloModuleProto")):
        if pattern.match(data):
            return parse_module(_converted(bytes(data), form, path), f"{path} (as HLO)")
    return parse_module(decode(data, path), path)
