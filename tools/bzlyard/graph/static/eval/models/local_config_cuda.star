"""What `cuda_configure` writes, for the machine that the profile describes."""

def _when(condition):
    return lambda if_true, if_false = []: select({Label(condition): if_true, "//conditions:default": if_false})

if_cuda = _when("//:is_cuda_enabled")
if_cuda_exec = if_cuda
if_cuda_clang = _when("//cuda:using_clang")
if_cuda_clang_opt = _when("//cuda:using_clang_opt")

def is_cuda_configured():
    return setting("cuda")

def if_cuda_is_configured(x, no_cuda = []):
    return x if setting("cuda") else no_cuda

def _numbers(version):
    return [int(part) for part in str(version).replace("_", ".").split(".")]

def if_cuda_newer_than(wanted_ver, if_true, if_false = []):
    return if_true if setting("cuda") and _numbers(wanted_ver) <= _numbers(setting("cuda_version")) else if_false

def if_version_equal_or_greater_than(lib_version, dist_version, if_true, if_false = []):
    return if_true if _numbers(lib_version or 0) >= _numbers(dist_version) else if_false

def cuda_gpu_architectures():
    return list(setting("cuda_architectures"))

def cuda_default_copts():
    return if_cuda(["-x", "cuda", "-DGOOGLE_CUDA=1"]) + if_cuda_clang_opt(["-O3"])

def cuda_library(copts = [], tags = [], deps = [], **kwargs):
    headers = if_cuda_is_configured([Label("//cuda:implicit_cuda_headers_dependency")])
    native.cc_library(copts = cuda_default_copts() + copts, tags = tags + ["gpu", "cuda-only"], deps = deps + headers, **kwargs)

def cuda_cc_test(copts = [], **kwargs):
    native.cc_test(copts = copts + if_cuda(["-DGOOGLE_CUDA=1"]), **kwargs)
