"""The test gate. Start at `gate.run_gate`.

1. `bazel.analysis` loads and analyses the job.
2. `proposal` loads the static graph, and compares it with the merge base.
3. `choice` picks tests and builds from that alone, for a dry run. For a verdict, `confirmation`
   picks them from Bazel's graph (`impact`), and `breakage` blames what Bazel could not analyse.
4. `plan` adds the `checks`, the pools and this machine's GPUs.
5. `run` builds and tests, and makes the report.
"""
