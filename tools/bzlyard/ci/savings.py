"""Works out the GPU time that a plan saves."""

from collections.abc import Mapping

from bzlyard.graph.label import Label
from bzlyard.report.model import Saving


def saving(gpus: Mapping[Label, int], times: Mapping[Label, float]) -> Saving:
    """What keeping tests off the GPUs saves; `gpus` says how many each would have held."""
    timed = [count * times[label] for label, count in gpus.items() if label in times]
    return Saving(len(gpus), len(timed), round(sum(timed), 3))
