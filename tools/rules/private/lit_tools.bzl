"""Gathers a lit suite's tools with everything that they need to start."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

_OriginInfo = provider(
    doc = "What a target loses if it is a copy of a program or of a library.",
    fields = {
        "exec_libraries": "depset of the shared libraries of a genrule's `tools`",
        "runfiles": "the runfiles of the target and of what it may be a copy of",
    },
)

# Where `copy_file`, `native_binary`, `genrule`, `filegroup` and `sh_binary` keep their input.
_SOURCE_ATTRIBUTES = ["src", "srcs", "binary"]
_COPY_PROGRAMS = ["cat", "cp", "install", "ln", "mv", "objcopy", "patchelf", "rsync", "strip"]

def _is_shared_library(file):
    name = file.basename
    if not (name.endswith((".so", ".dylib")) or ".so." in name):
        return False

    # Wheels find their own libraries, and theirs must not shadow anyone else's.
    return "_solib_" in file.path or "/site-packages/" not in file.path

def _libraries(runfiles):
    found = [file for file in runfiles.files.to_list() if _is_shared_library(file)]

    # What Bazel linked against comes before any other file of the same name.
    return sorted(found, key = lambda file: "_solib_" not in file.path)

def _origins(ctx, attributes):
    found = []
    for attribute in attributes:
        value = getattr(ctx.rule.attr, attribute, None)
        found += value if type(value) == "list" else [value]
    return [each[_OriginInfo] for each in found if type(each) == "Target" and _OriginInfo in each]

def _prebuilt_libraries(target):
    """The libraries of a `cc_import`, which leaves them out of its runfiles."""
    if CcInfo not in target:
        return []
    inputs = target[CcInfo].linking_context.linker_inputs.to_list()
    return [
        library.dynamic_library
        for each in inputs
        for library in each.libraries
        if library.dynamic_library and not (library.static_library or library.pic_static_library)
    ]

def _may_copy(rule):
    if rule.kind != "genrule":
        return not rule.kind.startswith("cc_")
    command = (rule.attr.cmd + " " + rule.attr.cmd_bash).lower()
    words = "".join([each if each.isalnum() else " " for each in command.elems()]).split(" ")
    return any([program in words for program in _COPY_PROGRAMS])

def _origin_impl(target, ctx):
    runfiles = ctx.runfiles(_prebuilt_libraries(target))
    if target[DefaultInfo].default_runfiles:
        runfiles = runfiles.merge(target[DefaultInfo].default_runfiles)

    sources = _origins(ctx, _SOURCE_ATTRIBUTES) if _may_copy(ctx.rule) else []
    tools = _origins(ctx, ["tools"]) if ctx.rule.kind == "genrule" and _may_copy(ctx.rule) else []
    return [_OriginInfo(
        exec_libraries = depset(
            [file for tool in tools for file in _libraries(tool.runfiles)],
            transitive = [source.exec_libraries for source in sources],
        ),
        runfiles = runfiles.merge_all([source.runfiles for source in sources]),
    )]

_origin = aspect(
    implementation = _origin_impl,
    apply_to_generating_rules = True,
    attr_aspects = _SOURCE_ATTRIBUTES + ["tools"],
)

def _rlocation(ctx, file):
    path = file.short_path
    return path[len("../"):] if path.startswith("../") else ctx.workspace_name + "/" + path

def _exec_rlocation(file):
    # Built for another configuration, it may have the runfiles path of a different file.
    return "_lit_exec_libraries/" + file.path

def _program(target):
    info = target[DefaultInfo]
    if info.files_to_run and info.files_to_run.executable:
        return info.files_to_run.executable
    files = info.files.to_list()
    if len(files) != 1:
        fail("the lit tool %s is not one program: it has %d files. Name the program, or move this to `data`" % (target.label, len(files)))
    return files[0]

def _needs(ctx, target, files):
    """Returns the runfiles of `target`, and the runfiles paths of its shared libraries."""
    runfiles = ctx.runfiles(transitive_files = files)
    borrowed = {}
    if _OriginInfo in target:
        runfiles = runfiles.merge(target[_OriginInfo].runfiles)
        borrowed = {_exec_rlocation(file): file for file in target[_OriginInfo].exec_libraries.to_list()}
    libraries = [_rlocation(ctx, file) for file in _libraries(runfiles)] + borrowed.keys()
    return runfiles.merge(ctx.runfiles(root_symlinks = borrowed)), libraries

def _lit_tools_impl(ctx):
    names = ctx.attr.tool_names or [_program(tool).basename for tool in ctx.attr.tools]
    targets = [ctx.attr.tools[index] for index in ctx.attr.tool_indices] or ctx.attr.tools
    everything = []
    tools = {}
    for name, target in zip(names, targets):
        if name in tools:
            fail("two lit tools are called %s; name them apart with `tools = {\"NAME\": LABEL}`" % name)
        if name in ("", ".", "..") or "/" in name:
            fail("%r cannot be the name of the lit tool %s: it must be a file name" % (name, target.label))
        program = _program(target)
        runfiles, libraries = _needs(ctx, target, depset([program]))
        everything.append(runfiles)
        tools[name] = {"libraries": libraries, "path": _rlocation(ctx, program)}

    data_libraries = []
    for target in ctx.attr.data:
        runfiles, libraries = _needs(ctx, target, target[DefaultInfo].files)
        everything.append(runfiles)
        data_libraries += libraries

    manifest = ctx.actions.declare_file(ctx.label.name + ".json")
    ctx.actions.write(manifest, json.encode({
        "cfg": _rlocation(ctx, ctx.file.cfg) if ctx.file.cfg else None,
        "data_libraries": data_libraries,
        "tools": tools,
    }))
    runfiles = ctx.runfiles([manifest] + ctx.files.cfg).merge_all(everything)
    return [DefaultInfo(files = depset([manifest]), runfiles = runfiles)]

lit_tools = rule(
    implementation = _lit_tools_impl,
    doc = "A manifest for lit_main.py, whose runfiles hold all that it names.",
    attrs = {
        "cfg": attr.label(allow_single_file = True),
        "data": attr.label_list(allow_files = True, aspects = [_origin]),
        "tool_indices": attr.int_list(doc = "For each of `tool_names`, its place in `tools`."),
        "tool_names": attr.string_list(doc = "By default, each tool's file name."),
        "tools": attr.label_list(allow_files = True, aspects = [_origin]),
    },
)
