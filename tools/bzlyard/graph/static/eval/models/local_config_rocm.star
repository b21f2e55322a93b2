"""What `rocm_configure` writes, for the machine that the profile describes."""

def if_rocm(if_true, if_false = []):
    return select({Label("//rocm:using_hipcc"): if_true, "//conditions:default": if_false})

def is_rocm_configured():
    return setting("rocm")

def if_rocm_is_configured(if_true, if_false = []):
    return if_true if setting("rocm") else if_false

def if_gpu_is_configured(if_true, if_false = []):
    return select({"//conditions:default": if_true if setting("cuda") or setting("rocm") or setting("sycl") else if_false})

def if_cuda_or_rocm(if_true, if_false = []):
    return select({"//conditions:default": if_true if setting("cuda") or setting("rocm") else if_false})

def if_rocm_hipblaslt(x):
    return select({"//conditions:default": if_rocm_is_configured(x)})

def rocm_version_number():
    return setting("rocm_version")

def rocm_gpu_architectures():
    return list(setting("rocm_architectures"))

def get_rbe_amdgpu_pool(is_single_gpu = False):
    return setting("rocm_single_gpu_pool") if is_single_gpu else setting("rocm_multi_gpu_pool")

def rocm_default_copts():
    return if_rocm(["-x", "rocm"])

def rocm_copts(opts = []):
    return rocm_default_copts() + if_rocm_is_configured(opts)

def rocm_library(copts = [], deps = [], **kwargs):
    headers = [label for label in ["@local_config_rocm//rocm:rocm_headers"] if label not in deps]
    native.cc_library(copts = rocm_default_copts() + copts, deps = deps + headers, **kwargs)
