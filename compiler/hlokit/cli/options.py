"""The arguments that several commands share."""

import argparse

from hlokit.frontends.formats import read_any
from hlokit.ir import Module, verify


def add_module(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="HLO text, StableHLO or an HloModuleProto; - is standard input"
    )


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--flag",
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help="set a flag of the passes, after those in $HLOKIT_FLAGS",
    )


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed", type=seed, default=0, metavar="N", help="of the inputs that are made (default: 0)"
    )


def read_verified(path: str) -> Module:
    module = read_any(path)
    verify(module)
    return module


def seed(text: str) -> int:
    if (value := int(text)) < 0:
        raise ValueError(text)
    return value


def count(text: str) -> int:
    if (value := int(text)) < 1:
        raise ValueError(text)
    return value


def seconds(text: str) -> float:
    if not 0 <= (value := float(text)) < 1e9:
        raise ValueError(text)
    return value
