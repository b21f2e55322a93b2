"""The target graph of a checkout. It starts at `loading.load_graph`, which gives a `model.Graph`.

`static/` reads the checkout itself and `query/` asks Bazel; both fill the same model. `label`,
`patterns`, `selects`, `suites`, `reverse_edges` and `walks` work on that model, and `edit/` changes
BUILD files. A package's targets are decoded when they are first used (`stored`), so a warm answer
looks labels up, and does not go through `Graph.targets`.
"""
