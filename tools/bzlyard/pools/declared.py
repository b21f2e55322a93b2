"""Which pool a target's `exec_properties` put it on."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice, product
from typing import Any

import msgspec

from bzlyard.graph import selects
from bzlyard.graph.model import Target
from bzlyard.pools.model import Policy, Pool

_TEST_SCOPE = "test."
_MAX_VARIANTS = 256
_GPU_WORD = re.compile(
    r"(multi|\d+x?)?(gpus?|cuda|rocm|nvidia|amdgpu|[abhv][12]00|mi\d{3}x?)(x?\d+)?"
)
_NO_GPU = re.compile(r"\b(no|non|without) ?gpu")
_SEVERAL = re.compile(r"multi|\b([2-9]|\d\d)x? ?gpu|(gpu|00) ?x([2-9]|\d\d)")
_CPU_WORD = re.compile(r"default|cpus?|linux|macos|darwin|windows|x86|x64|amd64|arm64|aarch64")
_GPU_COUNT_KEY = re.compile(r"(num|min)?gpus?(count)?")


class Placement(msgspec.Struct, frozen=True):
    """Where `exec_properties` send a test in one configuration."""

    pool: Pool | None
    """None if no pool has these properties."""
    properties: dict[str, str]
    """Those that choose the pool, as written. Empty if the test goes wherever the build does."""
    guessed: bool = False
    """The policy does not declare this pool: its hardware was read from its name."""

    @property
    def unscoped(self) -> list[str]:
        return [key for key in self.properties if not key.startswith(_TEST_SCOPE)]

    def __str__(self) -> str:
        written = ", ".join(f"{key}={value}" for key, value in self.properties.items())
        return written or "no pool property"


def placements(policy: Policy, target: Target) -> list[Placement]:
    """One placement for each value that the target's `exec_properties` can take."""
    if b'"exec_properties"' not in target.encoded_attrs:
        return [_place(policy, {})]
    return [_place(policy, each) for each in _select_outcomes(target.attrs.get("exec_properties"))]


def names_gpu(text: str) -> bool:
    """Whether a name such as `linux_x64_gpu` or `//constraints:has_cuda` speaks of a GPU."""
    words = _words(text)
    return not _NO_GPU.search(" ".join(words)) and any(map(_GPU_WORD.fullmatch, words))


def _select_outcomes(value: Any) -> Iterator[dict[str, str]]:
    parts = value[selects.SELECT] if selects.is_select(value) else [value]
    choices = [
        list(part[selects.BRANCHES].values()) or [{}]
        if isinstance(part, dict) and selects.BRANCHES in part
        else [part]
        for part in parts
    ]
    for choice in islice(product(*choices), _MAX_VARIANTS):
        yield {k: str(v) for part in choice if isinstance(part, dict) for k, v in part.items()}


def _place(policy: Policy, written: Mapping[str, str]) -> Placement:
    known = {key for pool in policy.pools.values() for key in pool.properties}
    # As in Bazel, a `test.` key wins over a plain one. Other exec groups do not run the test.
    spelling = {key: key for key in written if key in known or "." not in key}
    spelling |= {k.removeprefix(_TEST_SCOPE): k for k in written if k.startswith(_TEST_SCOPE)}
    asked = {
        key: written[spelt]
        for key, spelt in spelling.items()
        if key in known
        or key.lower() == "pool"
        or (not policy.declares_pools and _guess_gpus(key, written[spelt]))
    }
    properties = {spelling[key]: value for key, value in asked.items()}
    fitting = [p for p in policy.pools.values() if asked.items() <= p.properties.items()]
    if not asked:
        return Placement(next((p for p in fitting if not p.properties), Pool("default")), {})
    if fitting:
        # A scheduler may pick any of them, so count on the least.
        exact = [pool for pool in fitting if pool.properties == asked]
        return Placement(min(exact or fitting, key=lambda pool: pool.gpus), properties)
    if policy.declares_pools:
        return Placement(None, properties)
    name = next((value for key, value in asked.items() if key.lower() == "pool"), "")
    gpus = max(_guess_gpus(key, value) for key, value in asked.items())
    if not gpus and not any(map(_CPU_WORD.fullmatch, _words(name))):
        return Placement(None, properties)
    return Placement(Pool(name, asked, gpus, elastic=gpus > 1), properties, guessed=True)


def _guess_gpus(key: str, value: str) -> int:
    """How many GPUs a property of an undeclared pool seems to ask for."""
    plain = "".join(_words(key))
    if _GPU_COUNT_KEY.fullmatch(plain):
        if value.isascii() and value.isdigit():
            return int(value[:6])
        return int(value.lower() not in ("", "false", "no", "none"))
    if plain in ("pool", "dockerruntime") and names_gpu(value):
        return 2 if _SEVERAL.search(" ".join(_words(value))) else 1
    return 0


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower())
