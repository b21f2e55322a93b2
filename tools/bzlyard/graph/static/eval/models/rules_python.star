"""rules_python."""

py_binary = native.py_binary
py_library = native.py_library
py_runtime = native.py_runtime
py_test = native.py_test
py_runtime_pair = modelled_rule("py_runtime_pair", labels = ["py2_runtime", "py3_runtime"])
py_proto_library = modelled_rule("py_proto_library")
PyInfo = provider()
