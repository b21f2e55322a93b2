"""Runs `hlokit diff` as a Bazel test. `TEST_BACKEND` names the opponent."""

import importlib
import os
import sys
from xml.etree import ElementTree

_SKIP = "--skip-without-gpu"


def _why_no_gpu() -> str | None:
    try:
        importlib.import_module("hlokit.backends.gpu.device").Device.current()
    except importlib.import_module("hlokit").HloError as error:
        return str(error)
    return None


def _report_skipped(name: str, reason: str) -> None:
    print(f"skipped: {reason}")
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name=name, tests="1", skipped="1")
    case = ElementTree.SubElement(suite, "testcase", name=name)
    ElementTree.SubElement(case, "skipped", message=reason)
    ElementTree.ElementTree(suites).write(os.environ["XML_OUTPUT_FILE"], "utf-8")


def main(arguments: list[str]) -> int:
    opponent = os.environ["TEST_BACKEND"]
    if opponent == "gpu" and _SKIP in arguments and (reason := _why_no_gpu()):
        _report_skipped(arguments[0], reason)
        return 0
    passed_on = [argument for argument in arguments if argument != _SKIP]
    return int(
        importlib.import_module("hlokit.cli").main(["diff", *passed_on, "--against", opponent])
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
