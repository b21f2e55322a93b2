"""What every part needs, and that knows nothing of Bazel or git.

`errors` and `findings` are what commands report. `workspace` and `config` open a checkout. `files`,
`locks`, `cache`, `process`, `signals` and `http` are each the only way to do their job. `secrets`
masks what is shown.
"""
