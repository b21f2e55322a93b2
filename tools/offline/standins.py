"""Local stand-ins for the repositories that Bazel would otherwise download.

`@bazel_tools` names a dozen modules. Each stand-in holds just what it and ordinary `load` lines ask
for. On Bazel 7 they forward to the built-in rules. Later versions have none, so there the shell and
Python rules come from script_rules.bzl, and C++ cannot be compiled.
"""

import platform
import shlex
import sys
from pathlib import Path

Files = dict[str, str]

_PUBLIC = 'package(default_visibility = ["//visibility:public"])\n'
_SYSTEMS = "android freebsd ios linux none openbsd osx qnx tvos visionos watchos windows"
_CPUS = "aarch64 arm armv7 mips64 ppc riscv64 s390x wasm32 x86_32 x86_64"
_JAVA_TOOLS = ("", "_darwin_arm64", "_darwin_x86_64", "_linux", "_windows")

_PY_RUNTIME_PAIR = """\
def _pair(ctx):
    runtime = ctx.attr.py3_runtime[PyRuntimeInfo]
    return [platform_common.ToolchainInfo(py2_runtime = None, py3_runtime = runtime)]

py_runtime_pair = rule(_pair, attrs = {"py2_runtime": attr.label(), "py3_runtime": attr.label()})
"""

_COVERAGE_TOOLS = "remote_coverage_tools"
_COVERAGE_TOOLS_CANONICAL = ("bazel_tools", f"{_COVERAGE_TOOLS}_extension", _COVERAGE_TOOLS)
SCRIPT_RULES = Path(__file__).with_name("script_rules.bzl")
_CC_RULES = "cc_binary cc_import cc_library cc_shared_library cc_test"


def _forwarders(package: str, rules: str) -> Files:
    """Macros over the built-in rules, both in `defs.bzl` and in one file a rule."""
    macros = {rule: f"def {rule}(**attrs):\n    native.{rule}(**attrs)\n" for rule in rules.split()}
    files = {f"{package}/{rule}.bzl": macro for rule, macro in macros.items()}
    return files | {f"{package}/BUILD": "", f"{package}/defs.bzl": "\n".join(macros.values())}


def _script_rules(package: str, rules: str) -> Files:
    """The same files for a Bazel with no built-in rules."""
    exports = {
        rule: f'load(":script_rules.bzl", _{rule} = "{rule}")\n\n{rule} = _{rule}\n'
        for rule in rules.split()
    }
    files = {f"{package}/{rule}.bzl": text for rule, text in exports.items()}
    rules_text = SCRIPT_RULES.read_text()
    return files | {
        f"{package}/BUILD": "",
        f"{package}/defs.bzl": rules_text,
        f"{package}/script_rules.bzl": rules_text,
    }


def _cc_info(value: str) -> Files:
    return {"cc/common/BUILD": "", "cc/common/cc_info.bzl": value}


def _constraints(setting: str, values: str, aliases: dict[str, str]) -> str:
    lines = [_PUBLIC, f'constraint_setting(name = "{setting}")']
    for value in values.split():
        lines.append(f'constraint_value(name = "{value}", constraint_setting = ":{setting}")')
    lines += [f'alias(name = "{name}", actual = ":{actual}")' for name, actual in aliases.items()]
    return "\n".join(lines) + "\n"


def _empty_extension(name: str, repositories: list[str]) -> str:
    return (
        '_empty = repository_rule(lambda ctx: ctx.file("BUILD"))\n\n'
        f"def _extension(_):\n    for name in {repositories}:\n        _empty(name = name)\n\n"
        f"{name} = module_extension(_extension)\n"
    )


def _platforms() -> Files:
    system = "osx" if sys.platform == "darwin" else platform.system().lower()
    host = [f"@platforms//os:{system}", f"@platforms//cpu:{platform.machine()}"]
    return {
        "BUILD": _constraints("incompatible_setting", "incompatible", {}),
        "cpu/BUILD": _constraints("cpu", _CPUS, {"amd64": "x86_64", "arm64": "aarch64"}),
        "os/BUILD": _constraints("os", _SYSTEMS, {"macos": "osx"}),
        "host/BUILD": f'{_PUBLIC}platform(name = "host", constraint_values = {host})\n',
        "host/constraints.bzl": f"HOST_CONSTRAINTS = {host}\n",
    }


def _rules_python() -> Files:
    files = _forwarders("python", "py_binary py_library py_runtime py_test")
    files["python/defs.bzl"] += "\n" + _PY_RUNTIME_PAIR
    files["MODULE.bazel"] = (
        'module(name = "rules_python")\n'
        # Bazel refuses to override a module that nothing depends on.
        'bazel_dep(name = "rules_shell")\n'
        'register_toolchains("@bazel_tools//tools/python:autodetecting_toolchain")\n'
    )
    return files


def _modules() -> dict[str, Files]:
    java_repositories = ["local_jdk", *(f"remote_java_tools{suffix}" for suffix in _JAVA_TOOLS)]
    return {
        "apple_support": {},
        "buildozer": {
            "buildozer_binary.bzl": _empty_extension("buildozer_binary", ["buildozer_binary"])
        },
        "platforms": _platforms(),
        "protobuf": {},
        "rules_cc": {
            **_forwarders("cc", f"{_CC_RULES} cc_toolchain cc_toolchain_suite"),
            **_cc_info('load(":native.bzl", "NativeCcInfo")\n\nCcInfo = NativeCcInfo\n'),
            "cc/common/native.bzl": "NativeCcInfo = CcInfo\n",
        },
        "rules_java": {
            "java/BUILD": "",
            "java/extensions.bzl": _empty_extension("toolchains", java_repositories),
        },
        "rules_license": {},
        "rules_proto": {},
        "rules_python": _rules_python(),
        "rules_shell": _forwarders("shell", "sh_binary sh_library sh_test"),
        "zlib": {},
    }


def _later_modules(major: int) -> dict[str, Files]:
    """The modules of Bazel 8 and 9."""
    modules = _modules()
    modules["rules_cc"] = _forwarders("cc", _CC_RULES) | _cc_info("CcInfo = provider()\n")
    modules["rules_python"] = _script_rules("python", "py_binary py_library py_test")
    modules["rules_shell"] = _script_rules("shell", "sh_binary sh_library sh_test")
    if major > 8:
        del modules["rules_proto"]
    else:
        del modules["apple_support"]
        modules["bazel_features"] = {}
    return modules


def _idle_macros(path: str, *names: str) -> Files:
    """A file of macros that do nothing, in a package of its own."""
    text = "\n".join(f"def {name}(**_):\n    pass\n" for name in names)
    return {path: text, str(Path(path).with_name("BUILD")): ""}


def _workspace_suffix(major: int) -> dict[str, Files]:
    """What the lines that Bazel 7 and 8 append to every WORKSPACE file ask for."""
    coverage = {
        "BUILD": f'{_PUBLIC}filegroup(name = "coverage_report_generator")\n'
        'filegroup(name = "lcov_merger")\n'
    }
    java = _idle_macros("java/repositories.bzl", "rules_java_dependencies", "rules_java_toolchains")
    if major == 7:
        java |= _idle_macros("toolchains/local_java_repository.bzl", "local_java_repository")
        java["toolchains/jdk_build_file.bzl"] = 'JDK_BUILD_TEMPLATE = ""\n'
        return {_COVERAGE_TOOLS: coverage, "rules_java_builtin": java}
    return {
        _COVERAGE_TOOLS: coverage,
        "bazel_features": _idle_macros("deps.bzl", "bazel_features_deps"),
        "com_google_protobuf": _idle_macros("protobuf_deps.bzl", "protobuf_deps"),
        "rules_cc": {
            **_idle_macros("cc/private/toolchain/cc_configure.bzl", "cc_configure"),
            "cc/toolchains/BUILD": "",
            "cc/toolchains/toolchain_config_utils.bzl": "MSVC_ENVVARS = []\n",
        },
        "rules_java": java | _idle_macros("java/rules_java_deps.bzl", "rules_java_dependencies"),
        "rules_python": {
            **_idle_macros("python/repositories.bzl", "py_repositories"),
            "python/BUILD": f'{_PUBLIC}toolchain_type(name = "none")\n'
            'toolchain(name = "autodetecting_toolchain", toolchain = ":none", '
            'toolchain_type = ":none")\n',
        },
    }


def write_standins(directory: Path, major: int = 7) -> str:
    """Writes the stand-ins under `directory` and returns the .bazelrc lines that select them.

    `major` is Bazel's version. On 7 and 8, the same lines serve MODULE.bazel and WORKSPACE: each
    mode ignores the other's.
    """
    modules = _modules() if major == 7 else _later_modules(major)
    suffix = _workspace_suffix(major)
    for name in modules | suffix:
        skeleton = {"BUILD": "", "MODULE.bazel": f'module(name = "{name}")\n', "WORKSPACE": ""}
        for relative, text in (skeleton | modules.get(name, {}) | suffix.get(name, {})).items():
            path = directory / name / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    registry = directory / "empty_registry"
    registry.mkdir(exist_ok=True)

    coverage = ("~" if major == 7 else "+").join(_COVERAGE_TOOLS_CANONICAL)
    flags = [
        f"--registry={registry.as_uri()}",
        "--lockfile_mode=off",
        *(f"--override_module={name}={directory / name}" for name in modules),
        f"--override_repository={coverage}={directory / _COVERAGE_TOOLS}",
    ]
    if major < 9:
        repositories = dict.fromkeys(["rules_cc", "rules_python", "rules_shell", *suffix])
        flags += [f"--override_repository={name}={directory / name}" for name in repositories]
    if major > 7:
        flags.append("--incompatible_autoload_externally=")
    return "".join(f"common {shlex.quote(flag)}\n" for flag in flags)
