"""What a pool policy is made of. The field names are the keys of `pools.yaml`."""

from typing import Annotated, Literal

import msgspec

Size = Literal["small", "medium", "large", "enormous"]
_Count = Annotated[int, msgspec.Meta(ge=0, le=1_000_000)]

DEFAULT_POOL = "default"


class Hardware(msgspec.Struct, frozen=True):
    """What a test needs of a worker. An empty vendor or architecture means any."""

    gpus: int = 0
    vendor: str = ""
    architecture: str = ""

    def __str__(self) -> str:
        words = (str(self.gpus or "no"), self.vendor, self.architecture)
        return " ".join(filter(None, words)) + (" GPUs" if self.gpus > 1 else " GPU")


class Pool(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A group of like workers."""

    name: str = ""
    properties: dict[str, str] = {}
    """The platform properties that its workers advertise, without the `test.` scope."""
    gpus: _Count = 0
    """On each worker."""
    elastic: bool = False
    """A test that asks for more than `gpus` gets them."""
    vendor: str = ""
    architectures: tuple[str, ...] = ()
    workers: _Count = 1
    cost: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 0.0
    """Of one worker for one hour, in any one currency."""

    @property
    def test_properties(self) -> dict[str, str]:
        """The `exec_properties` that send a test here, and not its compiles and links."""
        return {f"test.{key}": value for key, value in sorted(self.properties.items())}

    @property
    def hardware(self) -> str:
        """What it offers, in words."""
        offered = Hardware(self.gpus, self.vendor, "/".join(self.architectures))
        return f"{offered}{' or more' if self.elastic else ''}"

    def offers(self, needs: Hardware) -> bool:
        return (
            (self.elastic or needs.gpus <= self.gpus)
            and (not self.vendor or needs.vendor in ("", self.vendor))
            and (not self.architectures or needs.architecture in ("", *self.architectures))
        )


class TagRequirement(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What the tags that match a glob say of hardware. A tag's `:N` is an exact GPU count."""

    tag: str
    gpus: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] = 1
    vendor: str = ""
    architecture: str = ""
    """A `*` here stands for what the `*` in `tag` matched."""
    weak: bool = False
    """The vendor counts only where no other tag names one."""


class RoutingRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Sends the tests that meet all its conditions to a pool."""

    pool: str
    name: str = ""
    tags: tuple[str, ...] = ()
    """Each glob must match a tag; with a leading `-` it must match none."""
    any_tags: tuple[str, ...] = ()
    sizes: tuple[Size, ...] = ()
    labels: tuple[str, ...] = ()
    min_gpus: _Count = 0
    vendor: str = ""


class Platform(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What the workers of all pools have in common."""

    properties: dict[str, str] = {}
    constraints: tuple[str, ...] = ()
    """In all that these leave open, the workers are like the machine that runs Bazel."""


class Policy(msgspec.Struct, frozen=True):
    """Pools, and the ordered rules that choose among them."""

    pools: dict[str, Pool]
    rules: tuple[RoutingRule, ...]
    needs: tuple[TagRequirement, ...]
    device_libraries: tuple[str, ...] = ()
    """Patterns of libraries that cannot run without a GPU."""
    inherited_tags: tuple[str, ...] = ()
    """Tags that a target must carry if it always depends on a target that does."""
    known_tags: tuple[str, ...] = ()
    strict_tags: bool = False
    source: str = ""
    """The file that it came from; empty for the built-in policy."""
    declares_pools: bool = False
    """The pools are the project's own, so a property that names none of them is a mistake."""
    rule_locations: dict[str, str] = {}
    platform: Platform = Platform()
