"""Which remote-execution pool each test belongs on, and whether its BUILD file agrees.

It starts at `policy.read_policy`, which gives the pools and routing rules of `model`. Then:

1. `assign` picks a test's pool from its tags; `declared` reads where its `exec_properties` send it.
2. `check` compares the two. `spelling`, `dependents` and `gpu_tags` find wrong and missing tags,
   and `fix` edits those into BUILD files.
3. `generate` writes the same decision as Starlark, and `services` as each service's settings.

`estimate` plays recorded times through a policy; `devices` says whether a test can run here.
"""
