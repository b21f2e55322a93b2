"""Implementation of `export_list_test`."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("@rules_python//python:defs.bzl", "py_binary", "py_test")
load(":gpu_slots.bzl", "with_gpu_slots_env")

_MAIN = Label("//tools/rules/private/exports:main.py")
_CHECKER = Label("//tools/rules/private/exports")
_LINKED_KINDS = ["cc_binary", "cc_shared_library", "cc_test"]

_CodeInfo = provider(
    doc = "The code that is linked into a target.",
    fields = {"files": "depset of objects and archives"},
)

def _static_code(target):
    if CcInfo not in target:
        return []
    files = []
    for each in target[CcInfo].linking_context.linker_inputs.to_list():
        for library in each.libraries:
            archive = library.pic_static_library or library.static_library
            files += library.pic_objects or library.objects or ([archive] if archive else [])
    return files

def _code_impl(target, ctx):
    files = _static_code(target)
    if ctx.rule.kind in _LINKED_KINDS:
        # The linked file would not do: it may not link while the list is wrong.
        files += getattr(target[OutputGroupInfo], "compilation_outputs", depset()).to_list()
        files += [file for dep in ctx.rule.attr.deps for file in _static_code(dep)]
    return [_CodeInfo(files = depset(files))]

_code = aspect(implementation = _code_impl)

def _files(target):
    code = target[_CodeInfo].files if _CodeInfo in target else None
    return (code or target[DefaultInfo].files).to_list()

def _arguments_impl(ctx):
    library = _files(ctx.attr.library)
    in_library = {file: True for file in library}
    inputs = [ctx.file.src] + library
    words = ["./" + ctx.file.src.short_path, "--library"] + ["./" + file.short_path for file in library]
    for consumer in ctx.attr.consumers:
        files = [file for file in _files(consumer) if file not in in_library]
        if not files:
            fail("the consumer %s has no code besides that of the library" % consumer.label)
        inputs += files
        label = str(consumer.label).lstrip("@") if not consumer.label.workspace_name else consumer.label
        words += ["--consumer-label=%s" % label, "--consumer"] + ["./" + file.short_path for file in files]
    words += ["--require=" + pattern for pattern in ctx.attr.require]
    words += ["--ignore=" + pattern for pattern in ctx.attr.ignore]
    words += ["--minimal"] if ctx.attr.minimal else []
    words.append("--update-label=//%s:%s" % (ctx.label.package, ctx.attr.update))

    arguments = ctx.actions.declare_file(ctx.label.name + ".export_list_args")
    ctx.actions.write(arguments, "".join([word + "\n" for word in words]))
    return [DefaultInfo(files = depset([arguments]), runfiles = ctx.runfiles([arguments] + inputs))]

_export_list_arguments = rule(
    implementation = _arguments_impl,
    doc = "The checker's command line, whose runfiles hold all that it names.",
    attrs = {
        "consumers": attr.label_list(allow_files = True, aspects = [_code]),
        "ignore": attr.string_list(),
        "library": attr.label(allow_files = True, aspects = [_code], mandatory = True),
        "minimal": attr.bool(),
        "require": attr.string_list(),
        "src": attr.label(allow_single_file = True, mandatory = True),
        "update": attr.string(),
    },
)

def export_list_test(name, src, library, consumers = [], require = [], ignore = [], minimal = False, size = "small", **kwargs):
    """Fails if an export list misses a symbol or has a stale one. `bazel run NAME.update` fixes it.

    Args:
        name: The test's name.
        src: A .def file or a linker version script.
        library: The C++ target that is linked with `src`, or a target of objects and archives.
        consumers: The targets that use the library, given in the same way.
        require: Globs of the symbols that must be exported though no consumer links to them, such
            as those found by `dlsym`. They match mangled or demangled names.
        ignore: Globs of the symbols and entries that are neither reported nor changed.
        minimal: Also fail on an entry that no consumer needs and `require` does not name.
        size: Bazel's test size.
        **kwargs: Other attributes of `py_test`.
    """
    arguments = name + ".arguments"
    compatibility = {key: value for key, value in kwargs.items() if key.endswith("compatible_with")}
    _export_list_arguments(
        name = arguments,
        testonly = True,
        src = src,
        consumers = consumers,
        ignore = ignore,
        library = library,
        minimal = minimal,
        require = require,
        tags = ["manual"],
        update = name + ".update",
        visibility = ["//visibility:private"],
        **compatibility
    )
    args = ["@$(rootpath :%s)" % arguments]
    program = {"data": [":" + arguments], "deps": [_CHECKER], "legacy_create_init": 0, "main": _MAIN, "srcs": [_MAIN]}
    py_test(name = name, size = size, args = args, **(with_gpu_slots_env(kwargs) | program))
    py_binary(
        name = name + ".update",
        testonly = True,
        args = args + ["--update"],
        tags = ["manual"],
        **(compatibility | program)
    )
