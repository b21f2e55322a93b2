"""What one load of a checkout leaves for the next."""

from bzlyard.graph.model import Package
from bzlyard.graph.static.copies import Copy


class Memo:
    """Makes a load with an overlay cheap. It holds only while no file is added or removed."""

    def __init__(self) -> None:
        self.listings: dict[str, dict[str, bool]] = {}
        self.packages: dict[str, tuple[dict[str, str], Package]] = {}
        self.copies: dict[str, Copy] = {}
        """The working tree's copies of repositories. They serve an overlay with the same pins."""
