"""What differs between the merge base and the working tree, worked out once for all analyses.

Start at `comparison.compare`. It asks git for the changed paths (`paths`), loads the working tree's
graph, and loads the merge base's from an overlay of the old contents. The checkout stays as it is.
"""
