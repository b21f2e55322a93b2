"""Bazel's globals, which are written in Starlark beside this file."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import starlark

from bzlyard.graph.static.eval.schema import NATIVE_RULES
from bzlyard.graph.static.eval.text import quote

_EXTENSIONS = starlark.LibraryExtension
GLOBALS = starlark.Globals.extended_by(
    [_EXTENSIONS.StructType, _EXTENSIONS.Json, _EXTENSIONS.CallStack]
)
_DIALECT = starlark.Dialect.extended()
_DIALECT.enable_types = starlark.DialectTypes.PARSE_ONLY

_FILES = ("values", "unknowns", "rules", "repositories")
# These replace built-ins, so the prelude defines them with a trailing underscore.
_REPLACED = ["type", "str", "fail", "print", "getattr", "hasattr", "dir", "json", "sorted"]
_HELPERS = """
    member add or operate method bound tainted stand_in_function export label_in attr_in
    operate_in_place unknown try try_else iterable keywords store
""".split()
_VALUES = ["select", "depset", "set"]
_PACKAGE = """
    glob subpackages package package_group exports_files licenses package_name repository_name
    repo_name module_name module_version package_relative_label existing_rule existing_rules
    package_default_visibility
""".split()
_BZL = """
    native rule aspect provider macro subrule transition analysis_test_transition exec_group
    repository_rule module_extension tag_class configuration_field visibility config config_common
    platform_common cc_common java_common apple_common coverage_common proto_common
    proto_common_do_not_use android_common py_internal testing proto exec_transition
    materializer_rule
""".split()
_PROVIDERS = """
    DefaultInfo OutputGroupInfo RunEnvironmentInfo InstrumentedFilesInfo AnalysisFailureInfo
    AnalysisTestResultInfo PackageSpecificationInfo CcInfo CcSharedLibraryInfo DebugPackageInfo
    CcSharedLibraryHintInfo CcToolchainConfigInfo JavaInfo JavaPluginInfo ProtoInfo PyInfo
    PyRuntimeInfo PyCcLinkParamsProvider Actions ProguardSpecProvider AndroidIdeInfo AndroidSdkInfo
    AndroidResourcesInfo AndroidAssetsInfo AndroidManifestInfo AndroidNativeLibsInfo ApkInfo
    AndroidLibraryAarInfo AndroidLibraryResourceClassJarProvider AndroidPlatformInfo
    AndroidApplicationResourceInfo AndroidCcLinkParamsInfo MaterializedDepsInfo
""".split()
_WORKSPACE = """
    workspace bind local_repository new_local_repository local_config_platform register_toolchains
    register_execution_platforms android_sdk_repository android_ndk_repository
""".split()
_MODULE = """
    module bazel_dep use_extension use_repo use_repo_rule include inject_repo override_repo
    flag_alias archive_override git_override local_path_override single_version_override
    multiple_version_override register_toolchains register_execution_platforms repo
    ignore_directories
""".split()
_DIALECTS = {
    "build": [*_PACKAGE, *NATIVE_RULES],
    "bzl": [*_BZL, *_PROVIDERS],
    "model": [*_BZL, *_PROVIDERS, "modelled_rule", "modelled_repository_rule", "setting"],
    "workspace": [*_WORKSPACE, "native", "run_extension"],
    "module": _MODULE,
}


def parse(path: str, text: str) -> starlark.AstModule:
    return starlark.parse(path, text, _DIALECT)


def _import(dialect: str, name: str) -> str:
    return f'{name} = "{"model_native" if (dialect, name) == ("model", "native") else name}"'


class Prelude:
    """Makes modules that hold the globals of one kind of file."""

    def __init__(self, host: Mapping[str, Callable[..., Any]], bazel_version: str) -> None:
        module = starlark.Module()
        for name, function in host.items():
            module.add_callable(f"_host_{name}", function)
        members = ", ".join(f"{name} = {name}" for name in (*_PACKAGE, *NATIVE_RULES, *_WORKSPACE))
        source = [
            *((Path(__file__).with_name(f"{name}.star")).read_text() for name in _FILES),
            *(f'{kind} = modelled_rule("{kind}", is_built_in = True)' for kind in NATIVE_RULES),
            *(f"{name} = provider()" for name in _PROVIDERS),
            f'native = struct(bazel_version = "{bazel_version}", {members})',
            # A model stands for a rule set, so its rules count as loaded ones.
            f"rule_sets = {{kind: modelled_rule(kind) for kind in {json.dumps(NATIVE_RULES)}}}",
            "model_native = struct(**({n: getattr(native, n) for n in dir(native)} | rule_sets))",
            "setting = _host_setting",
        ]
        starlark.eval(module, parse("<prelude>", "\n".join(source)), GLOBALS)
        frozen = module.freeze()
        self._loader = starlark.FileLoader(lambda _: frozen)
        shared = [f'{n} = "{n}_"' for n in _REPLACED] + [f'_bz_{n} = "bz_{n}"' for n in _HELPERS]
        self._loads: dict[str, starlark.AstModule] = {}
        for dialect, names in _DIALECTS.items():
            symbols = [*shared, *(_import(dialect, name) for name in (*_VALUES, *names))]
            symbols += ['Label = "package_relative_label"'] * (dialect == "build")
            self._loads[dialect] = parse("<bzlyard>", f"load('', {', '.join(symbols)})")
        self.names = {*_REPLACED, *_VALUES, *(n for names in _DIALECTS.values() for n in names)}

    def new_module(self, dialect: str, package: str) -> starlark.Module:
        """`Label` and `attr` resolve against the file that names them, so each has its own."""
        module = starlark.Module()
        starlark.eval(module, self._loads[dialect], GLOBALS, self._loader)
        if dialect != "build":
            source = f"Label = _bz_label_in({quote(package)})"
            if dialect in ("bzl", "model"):
                source += "\nattr = _bz_attr_in(Label)"
            starlark.eval(module, parse("<bzlyard>", source), GLOBALS)
        return module
