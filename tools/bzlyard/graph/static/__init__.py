"""The static loader: evaluates a checkout's Starlark with no Bazel. It starts at `loader`.

1. A child process (`workers`, `eval/`) evaluates the declarations of repositories.
2. `copies` and `output_base` find the fetched repositories that match their pins (`pin_keys`).
3. `repositories` walks the `tree` for packages. Each comes from the `result_store` if all that it
   read is unchanged, and from a child otherwise. `known_files` tells that with a `stat`.
"""
