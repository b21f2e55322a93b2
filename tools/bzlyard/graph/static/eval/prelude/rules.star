"""Rules, macros and the functions of BUILD files."""

def _attribute(kind, label):
    def declare(default = None, mandatory = False, aspects = [], configurable = True, **_rest):
        compute = default if type(default) == "function" else None
        if compute or default == None:
            default = None
        elif kind in ("label", "dormant_label"):
            default = label(default)
        elif kind in ("label_list", "dormant_label_list"):
            default = [label(item) for item in default]
        elif kind == "label_keyed_string_dict":
            default = {label(key): value for key, value in default.items()}
        elif kind == "string_keyed_label_dict":
            default = {key: label(value) for key, value in default.items()}
        tools = [tool for one in aspects for tool in getattr(one, "tools", [])]
        return struct(kind = kind, default = default, computed = bool(compute), compute = compute, tools = tools, mandatory = mandatory == True, configurable = configurable == True)

    return declare

_ZEROS = {
    "bool": False,
    "dormant_label": None,
    "dormant_label_list": [],
    "int": 0,
    "int_list": [],
    "label": None,
    "label_keyed_string_dict": {},
    "label_list": [],
    "label_list_dict": {},
    "license": [],
    "output": None,
    "output_list": [],
    "string": "",
    "string_dict": {},
    "string_keyed_label_dict": {},
    "string_list": [],
    "string_list_dict": {},
}

def bz_attr_in(label):
    return struct(**{kind: _attribute(kind, label) for kind in _ZEROS})

def _declared(attrs):
    """Leaves out removed attributes, and those that a stand-in made."""
    return {name: a for name, a in (attrs or {}).items() if hasattr(a, "kind")}

def _defaults(attrs):
    return {name: _ZEROS[a.kind] if a.default == None else a.default for name, a in attrs.items()}

def _computer(attrs, outputs):
    """Calls computed defaults and an `outputs` function with the attributes that they name."""
    functions = {name: a.compute for name, a in attrs.items() if a.compute}
    if type(outputs) == "function":
        functions["@outputs"] = outputs
    if not functions:
        return None
    parameters = {name: _host_parameters(str(function), name) for name, function in functions.items()}

    def compute(given):
        known = {"name": given.get("name"), "tags": [], "testonly": False} | _defaults(attrs)
        known.update(_with_labels(attrs, given))
        results = {}
        for name, function in functions.items():
            names = parameters[name]
            if names == None or not all([n in known for n in names]):
                continue
            calls = [[]]
            for n in names:
                calls = [call + [value] for call in calls for value in _alternatives(known[n])][:_MAX_COMBINATIONS + 1]
            if len(calls) == 1:
                results[name] = _plain(function(*calls[0]))
            elif calls and len(calls) <= _MAX_COMBINATIONS and name != "@outputs":
                values = [_plain(function(*call)) for call in calls]
                results[name] = [x for value in values for x in (value if type(value) == "list" else [value]) if x]
        return results

    return compute

_MAX_COMBINATIONS = 64

def _alternatives(value):
    """Each value that an attribute can have; none where that is not plain."""
    if not _is_select(value):
        return [value]
    if type(value) == "list" and len(value) == 2:
        return [branch for branch in value[1].values() if branch != None]
    if type(value) == "string" and value.count("\0") == 2 and value[0] + value[-1] == "\0\0":
        return [branch for branch in json.decode(value[1:-1]).values() if branch != None]
    return []

def _with_labels(attrs, given):
    """The attributes that are set, with Label values as Bazel hands them to a function."""
    values = {key: value for key, value in given.items() if value != None}
    for key, value in values.items():
        kind = attrs[key].kind if key in attrs and not _is_select(value) else ""
        if kind == "label":
            values[key] = package_relative_label(value)
        elif kind == "label_list":
            values[key] = [package_relative_label(item) for item in value]
    return values

def _callable_rule(number, initializer = None, compute = None):
    def rule_instance(**kwargs):
        if "_bz_describe" in kwargs:
            return number
        if initializer:
            own = _host_attribute_names(number)
            given = {k: v for k, v in kwargs.items() if k == "name" or (k in own and v != None)}
            kwargs = kwargs | (initializer(**given) or {})
        if compute:
            kwargs["@computed"] = compute(kwargs)
        for key, value in kwargs.items():
            if type(value) not in _PLAIN_TYPES:
                kwargs[key] = _plain(value)

        # Each argument of a host function is converted on its own, so one costs a third of three.
        _host_instantiate("%d\n%s\n%s" % (number, json.encode(kwargs), call_stack()))
        return None

    return rule_instance

def _rule_number(value):
    is_rule = type(value) == "function" and str(value) == "<prelude>.rule_instance"
    return value(_bz_describe = True) if is_rule else None

def bz_export(value, name, file):
    number = _rule_number(value)
    if number != None:
        _host_name_rule(number, name, file)
    return _named_unknown(value, name) if _is_unknown(value) else value

def modelled_rule(kind, labels = [], outputs = [], is_built_in = False):
    """A rule with the usual label attributes (`srcs`, `deps` and so on), and those given."""
    return _callable_rule(_host_model_rule(kind, labels, outputs, is_built_in))

def _toolchain_types(toolchains):
    types = [getattr(toolchain, "toolchain_type", toolchain) for toolchain in toolchains]
    return [label for label in types if type(label) == "string"]

def rule(implementation = None, attrs = None, outputs = None, toolchains = [], exec_groups = None, subrules = [], initializer = None, parent = None, **_rest):
    groups = [group.toolchains for group in (exec_groups or {}).values() if hasattr(group, "toolchains")]
    tools = _toolchain_types(toolchains) + [t for group in groups for t in group]
    description = {
        "attrs": _declared(attrs),
        "is_complete": len(_declared(attrs)) == len(attrs or {}) and (parent == None or _rule_number(parent) != None),
        "outputs": outputs.values() if type(outputs) == "dict" else [],
        "parent": _rule_number(parent),
        "tools": tools + [tool for one in subrules for tool in getattr(one, "tools", [])],
    }
    number = _host_define_rule(json.encode(_plain(description)))
    return _callable_rule(number, initializer, _computer(_declared(attrs), outputs))

def aspect(implementation = None, attr_aspects = None, attrs = None, requires = [], toolchains = [], **_rest):
    tools = [tool for one in requires for tool in getattr(one, "tools", [])]
    for attribute in _declared(attrs).values():
        if attribute.default and attribute.kind in ("label", "label_list"):
            tools += [attribute.default] if attribute.kind == "label" else attribute.default
    return struct(tools = tools)

subrule = aspect
materializer_rule = rule

def macro(implementation, attrs = None, inherit_attrs = None, finalizer = False, doc = None):
    own = _declared(attrs)
    if type(inherit_attrs) == "function" and str(inherit_attrs) == "<prelude>.symbolic_macro":
        inherited = inherit_attrs(_bz_describe = True)
    else:
        inherited = _host_inherited_names(_rule_number(inherit_attrs)) if inherit_attrs else {}
    inherited = {name: configurable for name, configurable in inherited.items() if name not in (attrs or {})}
    defaults = {name: None for name in inherited} | _defaults(own)
    configurable = inherited | {name: a.configurable and not a.kind.startswith("output") for name, a in own.items()}

    def symbolic_macro(**kwargs):
        if "_bz_describe" in kwargs:
            return {name: value for name, value in configurable.items() if not name.startswith("_")}
        given = defaults | _with_labels(own, kwargs)
        given.setdefault("visibility", _host_default_visibility())
        for name, value in given.items():
            if configurable.get(name) and value != None and not _is_select(value):
                given[name] = select({"//conditions:default": value})
        if not finalizer or _host_finalizing(True):
            implementation(**given)
            if finalizer:
                _host_finalizing(False)
        return None

    return symbolic_macro

def provider(doc = None, fields = None, init = None):
    def raw(**values):
        return struct(**values)

    return (lambda *args, **kwargs: raw(**init(*args, **kwargs)), raw) if init else raw

def _opaque(*_args, **_kwargs):
    return struct()

def _nothing(*_args, **_kwargs):
    return None

def _namespace(names):
    return struct(**{name: _opaque for name in names.split(" ")})

def exec_group(toolchains = [], **_rest):
    return struct(toolchains = _toolchain_types(toolchains))

transition = _opaque
exec_transition = _opaque
analysis_test_transition = _opaque
configuration_field = _nothing
licenses = _nothing

def visibility(value):
    _host_restrict_loads(_plain(value if type(value) == "list" else [value]))

config = _namespace("bool int string string_list string_set exec target none")
config_common = struct(
    FeatureFlagInfo = _opaque,
    toolchain_type = lambda name, mandatory = True: struct(toolchain_type = name),
)
platform_common = _namespace("ConstraintSettingInfo ConstraintValueInfo PlatformInfo TemplateVariableInfo ToolchainInfo")
cc_common = _namespace(
    "CcToolchainInfo action_is_enabled compile configure_features create_cc_toolchain_config_info " +
    "create_compilation_context create_compilation_outputs create_compile_variables create_library_to_link " +
    "create_link_variables create_linker_input create_linking_context create_linking_context_from_compilation_outputs " +
    "get_environment_variables get_execution_requirements get_memory_inefficient_command_line get_tool_for_action " +
    "is_enabled launcher_provider link merge_cc_infos merge_compilation_contexts merge_compilation_outputs",
)
java_common = _namespace("BootClassPathInfo JavaRuntimeInfo JavaToolchainInfo compile merge pack_sources provider run_ijar stamp_jar")
apple_common = struct(
    platform_type = struct(**{name: name for name in "catalyst ios macos tvos visionos watchos".split(" ")}),
    **{name: _opaque for name in "Objc XcodeProperties XcodeVersionConfig apple_crosstool_transition dotted_version multi_arch_split".split(" ")}
)
testing = _namespace("ExecutionInfo TestEnvironment")
coverage_common = _namespace("instrumented_files_info")
proto_common = struct()
proto_common_do_not_use = struct()
android_common = struct()
py_internal = struct()
proto = struct(encode_text = lambda value: json.encode(_plain(value)))

def glob(include = [], exclude = [], exclude_directories = 1, allow_empty = None):
    return _host_glob(include, exclude, not exclude_directories, allow_empty, call_stack() if allow_empty == None else "")

def subpackages(include, exclude = [], allow_empty = False):
    return _host_subpackages(include, exclude, allow_empty)

def package(**defaults):
    _host_package(json.encode(defaults), call_stack())

package_group = modelled_rule("package_group", labels = ["includes"])

def exports_files(srcs, visibility = None, licenses = None):
    _host_exports_files(srcs, visibility)

def package_name():
    return _host_current_package().partition("//")[2]

def repo_name():
    return _host_current_package().partition("//")[0].lstrip("@")

def repository_name():
    return "@" + repo_name()

def module_name():
    return _host_module_name()

def module_version():
    return ""

def package_default_visibility():
    own = "//%s:__pkg__" % package_name()
    return [package_relative_label(label) for label in _host_default_visibility() + [own]]

def package_relative_label(text):
    return _host_label(text, _host_current_package())

def _rule_view(attrs):
    return {k: tuple(v) if type(v) == "list" and _SELECT not in v else v for k, v in attrs.items()}

def existing_rule(name):
    attrs = json.decode(_host_existing_rule(name, call_stack()))
    return attrs and _rule_view(attrs)

def existing_rules():
    rules = json.decode(_host_existing_rules(call_stack()))
    return {name: _rule_view(attrs) for name, attrs in rules.items()}
