"""A small run of the signal campaign: each signal once, to each command that writes."""

import subprocess
import sys
from pathlib import Path

from benchmarks import signals


def test_no_signal_tears_a_checkout():
    command = [sys.executable, "-m", signals.__name__, "--signals=18", "--seed=1", "--files=20"]
    root = Path(signals.__file__).parents[1]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.stdout.endswith("18 signals, 0 faults\n"), done.stdout + done.stderr
