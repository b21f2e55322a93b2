"""rules_rust."""

_LABELS = ["compile_data", "crate", "crate_root", "proc_macro_deps"]

rust_binary = modelled_rule("rust_binary", labels = _LABELS)
rust_library = modelled_rule("rust_library", labels = _LABELS)
rust_test = modelled_rule("rust_test", labels = _LABELS)
