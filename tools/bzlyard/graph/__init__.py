"""The target graph of a checkout. It starts at `loading.load_graph`, which gives a `model.Graph`.

`static/` reads the checkout itself and `query/` asks Bazel; both fill the same model. `label`,
`patterns`, `selects` and `walks` work on that model, and `edit/` changes BUILD files.
"""
