"""`bzlyard fetch`: copies of pinned repositories, for the graph and the lint. It starts at `run`.

1. `pinned` finds the pin behind each repository's name.
2. `resolution` picks the version of every module, as Bazel would.
3. `assembly` downloads the sources into a staging folder, and applies overlays and patches.
4. `store` trims that folder and moves it into the cache, where `graph.static.copies` finds it.
"""
