"""Turns a module with shardings into the program of one device. Start at `partition`.

`annotations` reads the shardings, `propagation` gives one to every instruction, and `partitioner`
rewrites each for its tile, with collectives from `resharding`.
"""
