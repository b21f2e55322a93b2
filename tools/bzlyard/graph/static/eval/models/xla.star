"""The macros of XLA that its dependents take their test tags and pools from."""

def tf_gpu_tests_tags():
    vendor = "-cuda" if setting("cuda") else "-rocm" if setting("rocm") else ""
    return ["requires-gpu" + vendor, "gpu"] + list(setting("gpu_test_tags"))

tf_cuda_tests_tags = tf_gpu_tests_tags

def tf_exec_properties(kwargs):
    tags = kwargs.get("tags") or []
    if setting("rocm") and ("multi_gpu" in tags or "gpu" in tags):
        return {"test.Pool": setting("rocm_multi_gpu_pool") if "multi_gpu" in tags else setting("rocm_single_gpu_pool")}
    return {"dockerRuntime": "nvidia", "Pool": "gpu-pool"} if "remote-gpu" in tags else {}

def if_windows(a, otherwise = []):
    return select({Label("//xla/tsl:windows"): a, "//conditions:default": otherwise})

tf_http_archive = modelled_repository_rule("tf_http_archive")

def tf_mirror_urls(url):
    scheme, _, rest = url.partition("://")
    mirrors = ["https://storage.googleapis.com/mirror.tensorflow.org/" + rest] if scheme == "https" else []
    return mirrors + [url]
