"""What `sycl_configure` writes, for the machine that the profile describes."""

def if_sycl(if_true, if_false = []):
    return select({Label("//sycl:using_sycl"): if_true, "//conditions:default": if_false})

def sycl_build_is_configured():
    return setting("sycl")

def if_sycl_is_configured(x, no_sycl = []):
    return select({"//conditions:default": x if setting("sycl") else no_sycl})

def if_sycl_build_is_configured(x, y):
    return x if setting("sycl") else y

def sycl_library(copts = [], tags = [], deps = [], **kwargs):
    runtime = if_sycl_is_configured([Label("//sycl:sycl_headers"), Label("//sycl:level_zero")])
    native.cc_library(copts = if_sycl(["-sycl_compile"]) + copts, tags = tags + ["gpu"], deps = deps + runtime, **kwargs)
