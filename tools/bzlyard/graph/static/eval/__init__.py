"""The sandboxed child process that evaluates Starlark. It starts at `child`.

1. `externals` runs MODULE.bazel and WORKSPACE; `package` runs a BUILD file. Both use `interpreter`.
2. `interpreter` follows loads. `substitutes` answers those of absent repositories, from `models/`.
3. `rewrite` adapts each file to the interpreter, whose Bazel globals are in `prelude/` and `host`.
4. If an unknown value makes a file fail, `recovery` runs it again under `guards`, and `taint`
   finds the targets that are therefore uncertain.
5. The `*_checks` modules find what Bazel would refuse although it evaluates.
"""
