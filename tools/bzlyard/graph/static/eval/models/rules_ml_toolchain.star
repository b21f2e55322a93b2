"""The parts of rules_ml_toolchain that decide how other macros expand."""

def use_pywrap_rules():
    return setting("pywrap")

def cuda_rpath_flags(relpath):
    flags = ["-Wl,-rpath='$$ORIGIN/%s%s'" % (up, relpath) for up in ("../../", "../")]
    return select({"@local_config_cuda//cuda:cuda_tools_and_libs": flags, "//conditions:default": []})
