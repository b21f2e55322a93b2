"""The back ends, `cpu` and `gpu`, which run a verified module as fast as they can.

Beside them is what they share: profiles, and writing and recognising files.
"""
