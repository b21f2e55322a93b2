"""The repository that is built into Bazel."""

git_repository = modelled_repository_rule("git_repository")
http_archive = modelled_repository_rule("http_archive")
http_file = modelled_repository_rule("http_file")
http_jar = modelled_repository_rule("http_jar")
java_import_external = modelled_repository_rule("java_import_external")
local_repository = modelled_repository_rule("local_repository")
new_git_repository = modelled_repository_rule("new_git_repository")
new_local_repository = modelled_repository_rule("new_local_repository")
py_runtime_pair = modelled_rule("py_runtime_pair", labels = ["py2_runtime", "py3_runtime"])

def maybe(repo_rule, name, **kwargs):
    if not native.existing_rule(name):
        repo_rule(name = name, **kwargs)

def use_cpp_toolchain(mandatory = False):
    return [config_common.toolchain_type("@bazel_tools//tools/cpp:toolchain_type", mandatory = mandatory)]
