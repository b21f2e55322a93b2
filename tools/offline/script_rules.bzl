"""Shell and Python rules for the tests that drive a Bazel with none built in.

They run a script with its runfiles, on the machine's own shell or `python3`.
"""

_ImportsInfo = provider(doc = "Folders for Python's path.", fields = {"folders": "depset of str"})

_PYTHON_LAUNCHER = """\
#!/bin/sh
top=${{RUNFILES_DIR:-$0.runfiles}}
RUNFILES_DIR=$top PYTHONPATH={path} exec python3 "$top/{main}" "$@"
"""

def _runfiles(ctx, files):
    others = [target[DefaultInfo].default_runfiles for target in ctx.attr.srcs + ctx.attr.deps + ctx.attr.data]
    return ctx.runfiles(files + ctx.files.srcs + ctx.files.data).merge_all([each for each in others if each])

def _imports(ctx):
    repository = ctx.label.repo_name or ctx.workspace_name
    own = ["/".join([repository, ctx.label.package, folder]) for folder in ctx.attr.imports]
    return depset([repository] + own, transitive = [dep[_ImportsInfo].folders for dep in ctx.attr.deps if _ImportsInfo in dep])

def _library(ctx):
    return [DefaultInfo(files = depset(ctx.files.srcs), runfiles = _runfiles(ctx, [])), _ImportsInfo(folders = _imports(ctx))]

def _program(ctx, executable):
    env = {name: ctx.expand_location(value, ctx.attr.data) for name, value in ctx.attr.env.items()}
    return [
        DefaultInfo(executable = executable, runfiles = _runfiles(ctx, [executable])),
        RunEnvironmentInfo(env, ctx.attr.env_inherit),
    ]

def _shell_program(ctx):
    if len(ctx.files.srcs) != 1:
        fail("you must specify exactly one file in 'srcs'")
    executable = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = executable, target_file = ctx.files.srcs[0], is_executable = True)
    return _program(ctx, executable)

def _python_program(ctx):
    main = ctx.file.main or ctx.files.srcs[0]
    executable = ctx.actions.declare_file(ctx.label.name)
    path = ":".join(['"$top/%s"' % folder for folder in _imports(ctx).to_list()])
    script = _PYTHON_LAUNCHER.format(main = ctx.workspace_name + "/" + main.short_path, path = path)
    ctx.actions.write(executable, script, is_executable = True)
    return _program(ctx, executable)

_LIBRARY = {
    "data": attr.label_list(allow_files = True),
    "deps": attr.label_list(),
    "imports": attr.string_list(),
    "srcs": attr.label_list(allow_files = True),
}
_PROGRAM = _LIBRARY | {"env": attr.string_dict(), "env_inherit": attr.string_list()}
_PYTHON = _PROGRAM | {"legacy_create_init": attr.int(), "main": attr.label(allow_single_file = True)}

sh_library = rule(_library, attrs = _LIBRARY)
sh_binary = rule(_shell_program, attrs = _PROGRAM, executable = True)
sh_test = rule(_shell_program, attrs = _PROGRAM, test = True)
py_library = rule(_library, attrs = _LIBRARY)
py_binary = rule(_python_program, attrs = _PYTHON, executable = True)
py_test = rule(_python_program, attrs = _PYTHON, test = True)
