"""What the attributes of rules mean: which are edges, and which are outputs."""

from typing import Any

import msgspec

NATIVE_RULES = """
    alias config_setting constraint_setting constraint_value filegroup genquery genrule platform
    test_suite toolchain toolchain_type label_flag label_setting environment environment_group
    action_listener extra_action starlark_doc_extract sh_binary sh_library sh_test cc_binary
    cc_import cc_library cc_proto_library cc_shared_library cc_static_library cc_test cc_toolchain
    cc_toolchain_suite cc_toolchain_alias cc_libc_top_alias fdo_profile fdo_prefetch_hints
    memprof_profile propeller_optimize objc_import objc_library proto_library proto_lang_toolchain
    py_binary py_library py_runtime py_test java_binary java_import java_library
    java_lite_proto_library java_package_configuration java_plugin java_proto_library java_runtime
    java_test java_toolchain aar_import android_binary android_library android_local_test
    android_sdk available_xcodes xcode_config xcode_config_alias xcode_version config_feature_flag
    j2objc_library android_device android_instrumentation_test
""".split()

LABELS, KEYS, OUTPUTS, NAMES = "labels", "keys", "outputs", "names"
"""Roles: edges in the values, or in a dict's keys; generated files; labels that are no edges."""

COMMON_ROLES = {"visibility": NAMES} | dict.fromkeys(
    """
        compatible_with restricted_to target_compatible_with exec_compatible_with toolchains
        applicable_licenses package_metadata aspect_hints
    """.split(),
    LABELS,
)
COMMON_NAMES = (
    *COMMON_ROLES,
    *"tags testonly features deprecation exec_properties exec_group_compatible_with".split(),
)
TEST_NAMES = ("args", "size", "timeout", "flaky", "shard_count", "local", "env", "env_inherit")
FIXED_NAMES = frozenset(
    """
        tags testonly deprecation visibility compatible_with restricted_to exec_compatible_with
        exec_group_compatible_with applicable_licenses package_metadata size timeout flaky local
    """.split()
)
"""The common attributes that take no `select`."""

# Native rules use a name in one sense throughout, so one table serves them all.
NATIVE_ROLES = (
    COMMON_ROLES
    | {"outs": OUTPUTS, "flag_values": KEYS}
    | dict.fromkeys(
        """
            srcs hdrs textual_hdrs deps implementation_deps runtime_deps dynamic_deps exports data
            resources plugins exported_plugins tools exec_tools actual tests main pyi_deps pyi_srcs
            additional_linker_inputs additional_compiler_inputs malloc link_extra_lib win_def_file
            module_interfaces non_arc_srcs pch roots static_library pic_static_library
            shared_library interface_library objects pic_objects archives jars srcjar launcher
            scope constraint_values constraint_setting default_constraint_value parents toolchain
            toolchain_type target_settings toolchain_config all_files ar_files as_files
            compiler_files coverage_files dwp_files linker_files objcopy_files strip_files libc_top
            module_map dynamic_runtime_lib static_runtime_lib interpreter files runtime plugin
            manifest allow_exports blacklisted_protos bootclasspath bootstrap_template cc_profile
            classpath_resources compiler_files_without_includes coverage_tool default_cds
            deploy_env deps_checker extra_actions fulfills genclass header_compiler
            header_compiler_direct hermetic_srcs hermetic_static_libs ijar jacocorunner java
            java_runtime javabuilder javabuilder_data ld_profile lib_ct_sym lib_modules linkstamp
            oneversion package_configuration profile proguard_specs proto_compiler proto_profile
            reexport_deps resource_jars singlejar src turbine_data assets resource_files idl_srcs
            instruments
        """.split(),
        LABELS,
    )
)
EXTRA_ROLES = {
    "label_flag": {"build_setting_default": LABELS},
    "label_setting": {"build_setting_default": LABELS},
    "environment_group": {"environments": LABELS, "defaults": LABELS},
}
IMPLICIT_OUTPUTS = {
    "cc_binary": ("%{name}.stripped", "%{name}.dwp"),
    "cc_test": ("%{name}.stripped", "%{name}.dwp"),
    "java_binary": ("%{name}.jar", "%{name}-src.jar", "%{name}_deploy.jar"),
    "java_library": ("lib%{name}.jar", "lib%{name}-src.jar"),
    "java_test": ("%{name}.jar", "%{name}-src.jar"),
}
_ROLE_OF_TYPE = {
    "label": LABELS,
    "label_list": LABELS,
    "label_list_dict": LABELS,
    "string_keyed_label_dict": LABELS,
    "dormant_label": LABELS,
    "dormant_label_list": LABELS,
    "label_keyed_string_dict": KEYS,
    "output": OUTPUTS,
    "output_list": OUTPUTS,
}


class Attribute(msgspec.Struct):
    """`attr.label(...)` and its kin. `tools` are the labels that its aspects need."""

    kind: str
    default: Any = None
    computed: bool = False
    mandatory: bool = False
    tools: list[str] = []


class RuleClass(msgspec.Struct):
    """A kind of rule. A Starlark rule gets its `kind` when its file has been evaluated."""

    kind: str = ""
    definition: str = ""
    roles: dict[str, str] = {}
    attrs: dict[str, Attribute] = {}
    outputs: list[str] = []
    tools: list[str] = []
    parent: int | None = None
    is_repository: bool = False
    is_built_in: bool = False
    """It was reached with no `load`."""
    is_complete: bool = False
    """`attrs` has all of its own attributes: no stand-in took part in its definition."""
    sound_shapes: set[tuple[Any, ...]] = set()
    """See `rule_checks.may_have_faults`."""


def modelled_class(
    kind: str, labels: list[str], outputs: list[str], is_built_in: bool = False
) -> RuleClass:
    own = dict.fromkeys(labels, LABELS) | dict.fromkeys(outputs, OUTPUTS)
    own |= EXTRA_ROLES.get(kind, {})
    roles = NATIVE_ROLES | own if own else NATIVE_ROLES
    implicit = list(IMPLICIT_OUTPUTS.get(kind, ()))
    return RuleClass(kind, roles=roles, outputs=implicit, is_built_in=is_built_in)


def declared_roles(attrs: dict[str, Attribute]) -> dict[str, str]:
    return COMMON_ROLES | {
        name: _ROLE_OF_TYPE[a.kind] for name, a in attrs.items() if a.kind in _ROLE_OF_TYPE
    }
