"""Selects tests by the functions that they executed.

Recording: `record/recorder.py` gives Bazel the flags that put `runtime/` around each test.
`record/logs.py` and `record/lcov.py` read what the tests left as executed lines, `index.py` turns
lines into functions, `references.py` and `record/outputs.py` note what links what, and `store.py`
writes the file.

Selecting starts at `narrow.py`: `edits.py` says how far each edit of a source reaches, the trace
says which tests went there, and `consumers.py` and `static_libraries.py` add the uses of code that
no trace can show. `access.py` tells the edits of BUILD files that no test can notice.

`ci/recording.py` and `ci/narrowing.py` join the two sides with the graph's selection.
Both sides find functions with `sources/`. Whatever a phase cannot prove, it leaves to the graph.
"""
