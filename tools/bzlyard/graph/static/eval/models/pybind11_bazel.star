"""pybind11_bazel."""

_PYBIND11 = [Label("@pybind11//:pybind11"), Label("@rules_python//python/cc:current_py_cc_headers")]

def pybind_extension(name, deps = [], **kwargs):
    shared = {key: kwargs.get(key) for key in ("testonly", "visibility")}
    for suffix in (".so", ".pyd"):
        native.cc_binary(name = name + suffix, deps = deps + _PYBIND11, linkshared = True, **kwargs)
    actual = select({"@platforms//os:windows": name + ".pyd", "//conditions:default": name + ".so"})
    native.alias(name = name, actual = actual, **shared)

def pybind_library(name, deps = [], **kwargs):
    native.cc_library(name = name, deps = deps + _PYBIND11, **kwargs)
