"""The names of C++ actions, which toolchains take from rules_cc or from `@bazel_tools`."""

_DASHED = """
    assemble c_compile cc_flags_make_variable clif_match cpp_compile cpp_header_parsing
    cpp_link_dynamic_library cpp_link_executable cpp_link_nodeps_dynamic_library
    cpp_link_static_library cpp_module_codegen cpp_module_compile linkstamp_compile llvm_cov
    lto_backend lto_index_for_dynamic_library lto_index_for_executable
    lto_index_for_nodeps_dynamic_library lto_indexing objc_compile objc_executable objc_fully_link
    objcpp_compile preprocess_assemble strip
"""

ACTION_NAMES = struct(**{name: name.replace("_", "-").replace("cpp", "c++") for name in _DASHED.split()})
