"""Skylib: its libraries, and rules that make the same targets under the same names."""

def _join(*parts):
    result = ""
    for part in parts:
        separator = "/" if result and not result.endswith("/") else ""
        result = part if part.startswith("/") else result + separator + part
    return result

def _normalize(path):
    kept = []
    for part in path.split("/"):
        if part == ".." and kept and kept[-1] != "..":
            kept.pop()
        elif part not in ("", ".") and not (part == ".." and path.startswith("/")):
            kept.append(part)
    return ("/" if path.startswith("/") else "") + "/".join(kept) or "."

def _dirname(path):
    folder, slash, _ = path.rpartition("/")
    return folder.rstrip("/") if folder else slash

def _split_extension(path):
    base = path.rpartition("/")[2]
    dot = base.rfind(".")
    return (path, "") if dot <= 0 else (path[:dot - len(base)], base[dot:])

def _starts_with(path, start):
    return not start or (_normalize(path) + "/").startswith(_normalize(start).rstrip("/") + "/")

def _relativize(path, start):
    if _normalize(start) == ".":
        return _normalize(path)
    if not _starts_with(path, start):
        fail("Path '%s' is not beneath '%s'" % (path, start))
    return _normalize(path)[len(_normalize(start)):].lstrip("/")

paths = struct(
    basename = lambda path: path.rpartition("/")[2],
    dirname = _dirname,
    is_absolute = lambda path: path.startswith("/") or path[1:2] == ":",
    is_normalized = lambda path, look_for_same_level_references = True: _normalize(path) == path,
    join = _join,
    normalize = _normalize,
    relativize = _relativize,
    replace_extension = lambda path, new_extension: _split_extension(path)[0] + new_extension,
    split_extension = _split_extension,
    starts_with = _starts_with,
)

def _make(elements = None):
    return struct(_values = {element: None for element in elements or []})

def _insert(s, e):
    s._values[e] = None
    return s

def _remove(s, e):
    s._values.pop(e)
    return s

sets = struct(
    contains = lambda a, e: e in a._values,
    copy = lambda s: _make(s._values),
    difference = lambda a, b: _make([e for e in a._values if e not in b._values]),
    disjoint = lambda a, b: not [e for e in a._values if e in b._values],
    insert = _insert,
    intersection = lambda a, b: _make([e for e in a._values if e in b._values]),
    is_equal = lambda a, b: a._values == b._values,
    is_subset = lambda a, b: not [e for e in a._values if e not in b._values],
    length = lambda s: len(s._values),
    make = _make,
    remove = _remove,
    repr = lambda s: repr(list(s._values)),
    str = lambda s: repr(list(s._values)),
    to_list = lambda s: list(s._values),
    union = lambda *all_sets: _make([e for s in all_sets for e in s._values]),
)

dicts = struct(
    add = lambda *tables, **more: dict([item for table in tables for item in dict(table).items()], **more),
    omit = lambda dictionary, keys: {k: v for k, v in dictionary.items() if k not in keys},
    pick = lambda dictionary, keys: {k: dictionary[k] for k in keys if k in dictionary},
)

collections = struct(
    after_each = lambda separator, iterable: [x for item in iterable for x in (item, separator)],
    before_each = lambda separator, iterable: [x for item in iterable for x in (separator, item)],
    uniq = lambda iterable: list({item: None for item in iterable}),
)

def _quote(text):
    return "'%s'" % text.replace("'", "'\\''")

shell = struct(
    array_literal = lambda iterable: "(%s)" % " ".join([_quote(str(item)) for item in iterable]),
    quote = _quote,
)

structs = struct(to_dict = lambda s: {name: getattr(s, name) for name in dir(s)})

def _is(*kinds):
    return lambda value: type(value) in kinds

types = struct(
    is_bool = _is("bool"),
    is_depset = _is("depset"),
    is_dict = _is("dict"),
    is_function = _is("function"),
    is_int = _is("int"),
    is_list = _is("list"),
    is_set = lambda value: hasattr(value, "_values"),
    is_string = _is("string"),
    is_tuple = _is("tuple"),
)

def _parse_version(text):
    digits = "".join([c if c in "0123456789." else " " for c in text.elems()]).partition(" ")[0]
    return tuple([int(part) for part in digits.split(".") if part])

versions = struct(
    check = lambda *_args, **_kwargs: None,
    get = lambda: native.bazel_version,
    is_at_least = lambda threshold, version: _parse_version(version) >= _parse_version(threshold),
    is_at_most = lambda threshold, version: _parse_version(version) <= _parse_version(threshold),
    parse = _parse_version,
)

def _with_or_dict(input_dict):
    groups = [(key if type(key) == "tuple" else (key,), value) for key, value in input_dict.items()]
    return {key: value for keys, value in groups for key in keys}

def _config_setting_group(name, match_any = [], match_all = [], visibility = None):
    """A chain of aliases, `NAME`, `NAME_2` and so on, each of which tests one setting."""
    default = "//conditions:default"
    settings = [s for s in match_all if s != default] or match_any
    if not settings or default in settings:
        native.alias(name = name, actual = "@bazel_tools//tools/cpp:always_true", visibility = visibility)
        return
    if len(settings) == 1:
        native.alias(name = name, actual = settings[0], visibility = visibility)
    for index, setting in enumerate(settings[:-1]):
        rest = settings[-1] if index == len(settings) - 2 else "%s_%d" % (name, index + 2)
        native.alias(
            name = "%s_%d" % (name, index + 1) if index else name,
            actual = select({setting: setting, default: rest} if match_any else {setting: rest, default: setting}),
            visibility = ["//visibility:private"] if index else visibility,
        )

selects = struct(
    config_setting_group = _config_setting_group,
    with_or = lambda input_dict, no_match_error = "": select(_with_or_dict(input_dict)),
    with_or_dict = _with_or_dict,
)

BuildSettingInfo = provider()
bool_flag = modelled_rule("bool_flag")
bool_setting = modelled_rule("bool_setting")
bzl_library = modelled_rule("bzl_library")
expand_template = modelled_rule("expand_template", labels = ["template"], outputs = ["out"])
int_flag = modelled_rule("int_flag")
int_setting = modelled_rule("int_setting")
native_binary = modelled_rule("native_binary", labels = ["src"])
native_test = modelled_rule("native_test", labels = ["src"])
run_binary = modelled_rule("run_binary", labels = ["tool"])
string_flag = modelled_rule("string_flag")
string_list_flag = modelled_rule("string_list_flag")
string_list_setting = modelled_rule("string_list_setting")
string_setting = modelled_rule("string_setting")

_copy_file = modelled_rule("_copy_file", labels = ["src"], outputs = ["out"])
_copy_xfile = modelled_rule("_copy_xfile", labels = ["src"], outputs = ["out"])
_diff_test = modelled_rule("_diff_test", labels = ["file1", "file2"])
_empty_test = modelled_rule("_empty_test")
_write_file = modelled_rule("_write_file", outputs = ["out"])

def copy_file(name, src, out, is_executable = False, **kwargs):
    copy = _copy_xfile if is_executable else _copy_file
    copy(name = name, src = src, out = out, is_executable = is_executable, **kwargs)

def write_file(name, out, content = [], **kwargs):
    _write_file(name = name, out = out, content = content, **kwargs)

def diff_test(name, file1, file2, **kwargs):
    _diff_test(name = name, file1 = file1, file2 = file2, **kwargs)

def build_test(name, targets, tags = [], size = "small", **kwargs):
    """The test's data are genrules, about a hundred at most, that take the targets as sources."""
    targets = collections.uniq(targets)
    step = len(targets) // 100 or 1
    batches = {"%s_%d__deps" % (name, i // step): targets[i:i + step] for i in range(0, len(targets), step)}
    for batch, sources in batches.items():
        native.genrule(
            name = batch,
            srcs = sources,
            outs = [batch + ".out"],
            testonly = True,
            tags = tags + ["manual"],
            visibility = ["//visibility:private"],
            **{key: value for key, value in kwargs.items() if key.endswith("compatible_with")}
        )
    _empty_test(name = name, data = list(batches), tags = tags, size = size, **kwargs)

def _as_extension(macro, doc = None):
    def implementation(_module_ctx):
        macro()

    return module_extension(implementation = implementation, doc = doc)

modules = struct(
    as_extension = _as_extension,
    use_all_repos = lambda _module_ctx, reproducible = False: None,
)

_TEST_TOOLCHAIN = Label("//toolchains/unittest:toolchain_type")

def _make_unittest(impl, attrs = {}, doc = "", toolchains = []):
    return rule(impl, attrs = attrs, test = True, toolchains = toolchains + [_TEST_TOOLCHAIN])

def _make_analysistest(impl, expect_failure = False, attrs = {}, fragments = [], config_settings = {}, extra_target_under_test_aspects = [], doc = ""):
    subject = attr.label(mandatory = True, aspects = extra_target_under_test_aspects)
    return _make_unittest(impl, attrs | {"target_under_test": subject})

def _suite(name, *test_rules):
    """Each of `test_rules` is a rule, or a partial call of one."""
    tests = ["%s_test_%d" % (name, index) for index in range(len(test_rules))]
    for test, test_rule in zip(tests, test_rules):
        if _is_partial(test_rule):
            _call_partial(test_rule, name = test)
        else:
            test_rule(name = test)
    native.test_suite(name = name, tests = tests)

def _is_partial(value):
    return type(value) == "struct" and all([hasattr(value, name) for name in ("function", "args", "kwargs")])

def _call_partial(partial, *args, **kwargs):
    return partial.function(*(args + partial.args), **(partial.kwargs | kwargs))

partial = struct(
    call = _call_partial,
    is_instance = _is_partial,
    make = lambda func, *args, **kwargs: struct(function = func, args = args, kwargs = kwargs),
)

def _in_analysis(names):
    """Functions that only a rule's implementation calls, which never runs here."""
    return {name: lambda *_args, **_kwargs: None for name in names.split(" ")}

unittest = struct(make = _make_unittest, suite = _suite, **_in_analysis("begin end fail"))
analysistest = struct(
    make = _make_analysistest,
    **_in_analysis("begin end fail target_actions target_bin_dir_path target_under_test")
)
asserts = struct(**_in_analysis("equals expect_failure false new_set_equals set_equals true"))

def register_unittest_toolchains():
    native.register_toolchains("@bazel_skylib//toolchains/unittest:cmd_toolchain", "@bazel_skylib//toolchains/unittest:bash_toolchain")
