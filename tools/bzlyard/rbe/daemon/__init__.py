"""The cluster's processes. `supervisor` starts the others: PostgreSQL, BuildGrid, one `worker`
for each action to run at once, and the `watchdog`, which fails the actions of an empty pool.

They run on the cluster's own Python, which has BuildGrid and none of bzlyard's dependencies.
"""
