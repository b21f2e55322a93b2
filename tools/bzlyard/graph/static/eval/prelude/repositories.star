"""The functions of WORKSPACE, MODULE.bazel, REPO.bazel and module extensions."""

def repository_rule(implementation, attrs = None, **_rest):
    description = {"attrs": _declared(attrs), "is_repository": True}
    return _callable_rule(_host_define_rule(json.encode(_plain(description))))

def modelled_repository_rule(kind):
    return _directive(kind)

def _directive(name):
    def directive(*args, **kwargs):
        _host_directive(name, json.encode(_plain([args, kwargs])), call_stack())

    return directive

workspace = _directive("workspace")
bind = _directive("bind")
local_repository = _directive("local_repository")
new_local_repository = _directive("new_local_repository")
local_config_platform = _directive("local_config_platform")
android_sdk_repository = _directive("android_sdk_repository")
android_ndk_repository = _directive("android_ndk_repository")
register_toolchains = _directive("register")
register_execution_platforms = _directive("register")
module = _directive("module")
bazel_dep = _directive("bazel_dep")
include = _directive("include")
archive_override = _directive("archive_override")
git_override = _directive("git_override")
local_path_override = _directive("local_path_override")
single_version_override = _directive("single_version_override")
multiple_version_override = _directive("multiple_version_override")
repo = _directive("repo")
ignore_directories = _directive("ignore_directories")
inject_repo = _nothing
override_repo = _nothing
flag_alias = _nothing

def use_extension(extension_bzl_file, extension_name, dev_dependency = False, **_rest):
    identity = [extension_bzl_file, extension_name]
    _directive("use_extension")(dev_dependency, *identity)

    def tag(name):
        return lambda **attrs: _directive("tag")(name, dev_dependency, *identity, **attrs)

    return struct(_extension = identity, **{name: tag(name) for name in _host_tag_names()})

def use_repo(extension_proxy, *names, **renamed):
    _directive("use_repo")(names, *extension_proxy._extension, **renamed)

def use_repo_rule(repo_rule_bzl_file, repo_rule_name):
    return lambda **attrs: _directive("use_repo_rule")(repo_rule_bzl_file, repo_rule_name, **attrs)

def tag_class(attrs = None, doc = None):
    return _declared(attrs)

def module_extension(implementation, tag_classes = {}, **_rest):
    return struct(implementation = implementation, tag_classes = tag_classes)

def _tag(attrs, given, is_dev):
    values = _defaults(attrs) | given | {"_bz_is_dev": is_dev}
    for name, attribute in attrs.items():
        if attribute.kind == "label" and values[name]:
            values[name] = _host_label(values[name], "//")
    return struct(**values)

_MACHINE = "@bazel_tools//:builtins%module_ctx."

def run_extension(extension, name, tags, is_only_dev):
    """Runs an extension for the root module alone, with no way to touch the machine."""
    if _is_unknown(extension):
        return
    classes = {
        kind: [_tag(attrs, given, is_dev) for tag, given, is_dev in tags if tag == kind]
        for kind, attrs in extension.tag_classes.items()
    }
    extension.implementation(struct(
        extension_metadata = _nothing,
        facts = {},
        getenv = lambda _name, default = None: default,
        is_dev_dependency = lambda tag: tag._bz_is_dev,
        is_isolated = False,
        modules = [struct(is_root = True, name = name, tags = struct(**classes), version = "")],
        os = struct(arch = "amd64", environ = {}, name = "linux"),
        path = lambda label: bz_tainted([_MACHINE + "path"], label),
        read = lambda label, **_rest: _host_read(label),
        report_progress = _nothing,
        root_module_has_non_dev_dependency = not is_only_dev,
        watch = _nothing,
        **{name: bz_unknown(_MACHINE + name) for name in ("download", "download_and_extract", "execute", "extract", "file", "which")}
    ))
