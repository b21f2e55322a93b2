"""LLVM's TableGen and lit macros."""

td_library = modelled_rule("td_library")
gentbl_rule = modelled_rule("gentbl_rule", labels = ["tblgen", "td_file", "td_srcs"], outputs = ["out"])
gentbl_test = modelled_rule("gentbl_test", labels = ["tblgen", "td_file", "td_srcs"])
lit_expand_template = modelled_rule("lit_expand_template", labels = ["template"], outputs = ["out"])

_GENERATOR_ARGUMENTS = ("tblgen", "td_file", "td_srcs", "includes", "deps")

def _outputs(tbl_outs):
    return tbl_outs.items() if type(tbl_outs) == "dict" else [(out, opts) for opts, out in tbl_outs]

def _without(kwargs, names):
    return {key: value for key, value in kwargs.items() if key not in names}

def gentbl_filegroup(name, tbl_outs, test = False, skip_opts = [], **kwargs):
    for out, opts in _outputs(tbl_outs):
        option = "".join(opts[:1]).replace("-", "_").replace("=", "_")
        generator = "%s__%s_%d_genrule" % (name, option, hash(" ".join(opts)))
        gentbl_rule(name = generator, opts = opts, out = out, **kwargs)
        if test:
            gentbl_test(name = generator + "_test", opts = opts, **({"tags": ["no_windows"]} | kwargs))
    kept = [out for out, opts in _outputs(tbl_outs) if not [opt for opt in opts if opt in skip_opts]]
    native.filegroup(name = name, srcs = kept, **_without(kwargs, _GENERATOR_ARGUMENTS))

def gentbl_cc_library(name, tbl_outs, strip_include_prefix = None, test = False, copts = None, **kwargs):
    files = name + "_filegroup"
    gentbl_filegroup(files, tbl_outs, test, ["-gen-op-doc"], **kwargs)
    native.cc_library(
        name = name,
        hdrs = [files] if strip_include_prefix else [],
        textual_hdrs = [files],
        strip_include_prefix = strip_include_prefix,
        copts = copts,
        **_without(kwargs, _GENERATOR_ARGUMENTS)
    )

def lit_test(name, srcs, data = None, deps = None, py_test = native.py_test, **kwargs):
    py_test(
        name = name,
        srcs = [Label("//llvm:lit")],
        main = Label("//llvm:utils/lit/lit.py"),
        data = (data or []) + srcs,
        deps = (deps or []) + [Label("//llvm:lit")],
        **kwargs
    )

def package_path(label):
    resolved = Label(label)
    return "/".join([getattr(resolved, part) for part in ("workspace_root", "package") if getattr(resolved, part)])
