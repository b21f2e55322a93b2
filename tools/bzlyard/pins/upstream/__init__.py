"""What lies behind a pin: downloads, archives, git remotes and Bazel registries.

`sources.fetch_origin` gives a pin's sources. `access.Access` says where anything may come from.
"""
