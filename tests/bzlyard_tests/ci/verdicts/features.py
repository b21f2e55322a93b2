"""Ways in which a Bazel workspace can make a test depend on something, and ways to break one.

A feature is a set of file templates that declares `//$f:out`, which generated tests take as data.
A test fails if the name or the text of one of its files has `BAD` in it. A change gives a new value
to one slot: `$a`, `$b` and `$c` hold any word, and `$pick` is `one`, `two` or `BAD`.

MODULE.bazel, WORKSPACE, .bazelrc and .bazelignore are shared, so their lines are appended. Files
under `archive/` go into an archive outside the checkout, whose attributes are `$archive`. A text
that starts with `->` makes a link.
"""

PUBLIC = 'package(default_visibility = ["//visibility:public"])\n'
SH_TEST = 'load("@rules_shell//shell:sh_test.bzl", "sh_test")\n'

_PICKS = {f"$f/{name}.txt": name for name in ("one", "two", "BAD")}
_FORWARD = "def _forward(ctx):\n    return [DefaultInfo(files = depset(ctx.files.dep))]\n"
_WRITE = """
def write(ctx, text):
    out = ctx.actions.declare_file(ctx.label.name + ".txt")
    ctx.actions.write(out, text)
    return [DefaultInfo(files = depset([out]))]
"""
_HTTP = '$f = use_repo_rule("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")\n'
_ARCHIVE = _HTTP + '$f(name = "$f", $archive)'
_OWN_RULE = '$f = use_repo_rule("//$f:repo.bzl", "repo")\n$f(name = "$f")'
_LOCAL_MODULE = 'bazel_dep(name = "$f")\nlocal_path_override(module_name = "$f", path = "$f/m")'
_EXPORT = 'exports_files(["a.txt"])'


def _out(sources, before=""):
    return f'{before}{PUBLIC}filegroup(name = "out", srcs = {sources})\n'


def _call(symbol, arguments="", file=":defs.bzl"):
    return f'load("{file}", "{symbol}")\n{PUBLIC}{symbol}(name = "out", {arguments})\n'


def _repository(body, attrs=""):
    return f"""
def _repo(ctx):
    {body}
    ctx.file("BUILD", '{_EXPORT}')
repo = repository_rule(_repo, attrs = {{{attrs}}})
"""


_USES_REPOSITORY = {"$f/BUILD": _out('["@$f//:a.txt"]')}
_MODULE = {
    "$f/m/MODULE.bazel": 'module(name = "$f")',
    "$f/m/BUILD": _out('glob(["data/*"])'),
    "$f/m/data/a.txt": "$a",
    "$f/m/data/$b.txt": "",
    "$f/BUILD": _out('["@$f//:out"]'),
}

FEATURES = {
    "file": {"$f/BUILD": _out('["a.txt", "$pick.txt"]'), "$f/a.txt": "$a", **_PICKS},
    "glob": {"$f/BUILD": _out('glob(["d/**"])'), "$f/d/e/$a.txt": "", "$f/d/b.txt": "$b"},
    "source folder": {"$f/BUILD": _out('["d"]'), "$f/d/e/a.txt": "$a"},
    "genrule": {
        "$f/BUILD": f"""{PUBLIC}
genrule(name = "out", outs = ["o.txt"], tools = ["t.sh"], cmd = "$$(location t.sh) $a >$$@")""",
        "$f/t.sh": "#!/bin/sh\necho $$1 $b\n",
    },
    "macro": {
        "$f/names.bzl": 'NAME = "$pick.txt"  # $a',
        "$f/defs.bzl": 'load(":names.bzl", "NAME")\n'
        "def m(name):\n    native.filegroup(name = name, srcs = [NAME])",
        "$f/BUILD": _call("m"),
        **_PICKS,
    },
    "rule code": {
        "$f/util.bzl": f'{_WRITE}def word():\n    return "$a"',
        "$f/defs.bzl": 'load(":util.bzl", "word", "write")\n'
        'r = rule(lambda c: write(c, word() + c.attr.b), attrs = {"b": attr.string(default="$b")})',
        "$f/BUILD": _call("r"),
    },
    "select": {
        "$f/BUILD": _out('select({":on": ["a.txt"], ":BAD": ["BAD.txt"], ":off": ["b.txt"]})')
        + 'config_setting(name = "on", define_values = {"$f": "y" if "$pick" == "BAD" else "x"})\n'
        'config_setting(name = "BAD", define_values = {"$f": "x" if "$pick" == "BAD" else "y"})\n'
        'config_setting(name = "off", define_values = {"$f": "z"})\n',
        ".bazelrc": "build --define=$f=x",
        "$f/a.txt": "$a",
        "$f/b.txt": "$b",
        "$f/BAD.txt": "",
    },
    "computed default": {
        "$f/defs.bzl": f"""{_FORWARD.replace(".dep", "._dep")}
def _default(key):
    return Label("//$f:%s.txt" % key)
r = rule(_forward, attrs = {{
    "key": attr.string(), "_dep": attr.label(allow_files = True, default = _default)}})""",
        "$f/BUILD": _call("r", 'key = "a"') + _EXPORT,
        "$f/a.txt": "$a",
    },
    "transition's label": {
        "$f/defs.bzl": f"""{_FORWARD}
t = transition(implementation = lambda s, a: {{"//$f:flag": "//$f:" + "other"}},
               inputs = [], outputs = ["//$f:flag"])
r = rule(_forward, attrs = {{"dep": attr.label(cfg = t)}})""",
        "$f/BUILD": _call("r", 'dep = ":flag"')
        + 'label_flag(name = "flag", build_setting_default = ":none")\nfilegroup(name = "none")\n'
        'filegroup(name = "other", srcs = ["a.txt"])',
        "$f/a.txt": "$a",
    },
    "transition's input": {
        "$f/defs.bzl": f"""{_FORWARD}{_WRITE}
t = transition(implementation = lambda s, a: {{"//$f:to": s["//$f:from"]}},
               inputs = ["//$f:from"], outputs = ["//$f:to"])
r = rule(_forward, attrs = {{"dep": attr.label(cfg = t)}})
flag = rule(lambda ctx: write(ctx, ctx.build_setting_value), build_setting = config.string())""",
        "$f/BUILD": 'load(":defs.bzl", "flag")\n'
        + _call("r", 'dep = ":to"')
        + 'flag(name = "from", build_setting_default = "$a")\n'
        'flag(name = "to", build_setting_default = "")',
    },
    "aspect's tool": {
        "$f/defs.bzl": """
_Info = provider(fields = ["files"])
a = aspect(lambda target, ctx: [_Info(files = ctx.files._tool)],
           attrs = {"_tool": attr.label(allow_files = True, default = "//$f:" + "a.txt")})
r = rule(lambda ctx: [DefaultInfo(files = depset(ctx.attr.dep[_Info].files))],
         attrs = {"dep": attr.label(aspects = [a])})""",
        "$f/BUILD": _call("r", 'dep = ":none"') + f'filegroup(name = "none")\n{_EXPORT}',
        "$f/a.txt": "$a",
    },
    "aspect in the rc": {
        "$f/defs.bzl": """
def _lint(target, ctx):
    if ctx.label.package != "$f" or ctx.label.name != "out":
        return []
    out = ctx.actions.declare_file("lint")
    command = "! echo $b | grep BAD - %s && touch %s" % (ctx.file._rules.path, out.path)
    ctx.actions.run_shell(inputs = [ctx.file._rules], outputs = [out], command = command)
    return [OutputGroupInfo($f = depset([out]))]
lint = aspect(_lint, attrs = {"_rules": attr.label(allow_single_file = True, default = ":a.txt")})
""",
        ".bazelrc": "build --aspects=//$f:defs.bzl%lint --output_groups=+$f",
        "$f/BUILD": _out("[]") + _EXPORT,
        "$f/a.txt": "$a",
    },
    "flag in the rc": {
        ".bazelrc": "build --//$f:out=$f:$pick",
        "$f/BUILD": PUBLIC + 'label_flag(name = "out", build_setting_default = ":one")\n'
        '[filegroup(name = n, srcs = [n + ".txt", "a.txt"]) for n in ["one", "two", "BAD"]]',
        "$f/a.txt": "$a",
        **_PICKS,
    },
    "deleted package": {
        ".bazelrc": "import %workspace%/$f/rc",
        "$f/rc": "common --deleted_packages=$f/d",
        "$f/BUILD": _out('glob(["d/*.txt"])'),
        "$f/d/BUILD": "",
        "$f/d/a.txt": "$a",
        "$f/d/$b.txt": "",
    },
    "workspace status": {
        ".bazelrc": "build --workspace_status_command=$f/status.sh",
        "$f/status.sh": "#!/bin/sh\necho STABLE_WORD $b $$(cat $f/w*)\n",
        "$f/word": "$a",
        "$f/BUILD": f"""{PUBLIC}genrule(name = "out", outs = ["o.txt"], stamp = True,
    cmd = "grep STABLE_WORD bazel-out/stable-status.txt >$$@")""",
    },
    "two links": {
        "$f/BUILD": _out('["first/second/a.txt"]'),
        "$f/first": "->../$f.one",
        "$f.one/second": "->../$f.two",
        "$f.two/a.txt": "->$pick.txt",
        "$f.two/one.txt": "$a",
        "$f.two/two.txt": "$a ",
        "$f.two/BAD.txt": "BAD",
    },
    "genquery": {
        "$f/BUILD": _out('["q.txt"]')
        + 'genquery(name = "q.txt", expression = "deps(//$f/s)", scope = ["//$f/s"])',
        "$f/s/BUILD": PUBLIC + 'filegroup(name = "s", srcs = [":$a"])\nfilegroup(name = "$a")',
    },
    "new local repository": {
        "MODULE.bazel": '$f = use_repo_rule("@bazel_tools//tools/build_defs/repo:local.bzl", '
        '"new_local_repository")\n$f(name = "$f", path = "$f/x", build_file = "//$f:x.BUILD")',
        "$f/x.BUILD": _out('["a.txt", "$pick.txt"]'),
        "$f/x/a.txt": "$a",
        **{path.replace("/", "/x/"): text for path, text in _PICKS.items()},
        "$f/BUILD": _out('["@$f//:out"]'),
    },
    "ignored local module": {"MODULE.bazel": _LOCAL_MODULE, ".bazelignore": "$f/m", **_MODULE},
    "canonical label": {
        "MODULE.bazel": _LOCAL_MODULE,
        ".bazelignore": "$f/m",
        **_MODULE,
        "$f/BUILD": _out('["@@$f$mark//:out"]'),
    },
    "overridden module": {
        "MODULE.bazel": 'bazel_dep(name = "$f", version = "1")',
        ".bazelrc": "common --override_module=$f=%workspace%/$f/m",
        ".bazelignore": "$f/m",
        **_MODULE,
    },
    "overridden repository": {
        "MODULE.bazel": _LOCAL_MODULE.replace("/m", "/unused"),
        ".bazelrc": "common --override_repository=$f$mark=%workspace%/$f/m",
        ".bazelignore": "$f/m",
        "$f/unused/MODULE.bazel": 'module(name = "$f")',
        **_MODULE,
    },
    "registry in the checkout": {
        "MODULE.bazel": 'bazel_dep(name = "$f", version = "1")',
        ".bazelrc": "common --registry=file://%workspace%/$f",
        ".bazelignore": "$f/m",
        "$f/bazel_registry.json": '{"module_base_path": "."}',
        "$f/modules/$f/1/MODULE.bazel": 'module(name = "$f", version = "1")',
        "$f/modules/$f/1/source.json": '{"type": "local_path", "path": "m"}',
        **_MODULE,
    },
    "module's toolchain": {
        "MODULE.bazel": _LOCAL_MODULE,
        ".bazelignore": "$f/m",
        "$f/m/MODULE.bazel": 'module(name = "$f")\nregister_toolchains("//:chain")',
        "$f/m/defs.bzl": """
tool = rule(lambda ctx: [platform_common.ToolchainInfo(files = ctx.files.srcs)],
            attrs = {"srcs": attr.label_list(allow_files = True)})
r = rule(lambda ctx: [DefaultInfo(files = depset(ctx.toolchains["//:type"].files))],
         toolchains = ["//:type"])""",
        "$f/m/BUILD": f"""load(":defs.bzl", "tool")\n{PUBLIC}toolchain_type(name = "type")
[tool(name = n, srcs = ["a.txt", n + ".txt"]) for n in ["one", "two", "BAD"]]
toolchain(name = "chain", toolchain = ":$pick", toolchain_type = ":type")""",
        "$f/m/a.txt": "$a",
        **{path.replace("/", "/m/"): text for path, text in _PICKS.items()},
        "$f/BUILD": _call("r", file="@$f//:defs.bzl"),
    },
    "rule reads by path": {
        "MODULE.bazel": _OWN_RULE,
        "$f/repo.bzl": _repository(
            'ctx.file("a.txt", "$b" + ctx.read(ctx.workspace_root.get_child("$f", "w" + "ord")))'
        ),
        "$f/word": "$a",
        **_USES_REPOSITORY,
    },
    "rule links by path": {
        "MODULE.bazel": _OWN_RULE,
        "$f/repo.bzl": _repository('ctx.symlink("%s/$f/w%s" % (ctx.workspace_root, "d"), "a.txt")'),
        "$f/wd": "$a",
        **_USES_REPOSITORY,
    },
    "rule lists a folder": {
        "MODULE.bazel": _OWN_RULE,
        "$f/repo.bzl": _repository(
            'ctx.file("a.txt", str(ctx.workspace_root.get_child("$f", "d").readdir()))'
        ),
        "$f/d/$a": "",
        **_USES_REPOSITORY,
    },
    "extension": {
        "MODULE.bazel": '$f = use_extension("//$f:repo.bzl", "e")\nuse_repo($f, "$f")',
        "$f/repo.bzl": _repository('ctx.file("a.txt", ctx.attr.text)', '"text": attr.string()')
        + """
def _e(ctx):
    repo(name = "$f", text = "$b" + ctx.read(ctx.path(Label("//$f:BUILD")).dirname.get_child("w")))
e = module_extension(_e)""",
        "$f/w": "$a",
        **_USES_REPOSITORY,
    },
    "extension loads from a repository": {
        "MODULE.bazel": '$f = use_repo_rule("//$f:first.bzl", "r")\n$f(name = "$f.v", v = "$a")\n'
        'use_repo(use_extension("//$f:repo.bzl", "chained"), "$f")',
        "$f/first.bzl": """
def _r(ctx):
    ctx.file("BUILD")
    ctx.file("v.bzl", "V = %r" % ctx.attr.v)
r = repository_rule(_r, attrs = {"v": attr.string()})""",
        "$f/repo.bzl": 'load("@$f.v//:v.bzl", "V")'
        + _repository('ctx.file("a.txt", ctx.attr.text)', '"text": attr.string()')
        + 'chained = module_extension(lambda ctx: repo(name = "$f", text = V))',
        **_USES_REPOSITORY,
    },
    "module's version": {
        "MODULE.bazel": _LOCAL_MODULE,
        ".bazelignore": "$f/m",
        "$f/m/MODULE.bazel": 'module(name = "$f", version = "1.$a")',
        "$f/m/BUILD": PUBLIC
        + 'genrule(name = "out", outs = ["o.txt"], cmd = "echo %s >$$@" % module_version())',
        "$f/BUILD": _out('["@$f//:out"]'),
    },
    "global changed through an alias": {
        "$f/defs.bzl": f"""{_WRITE}
TABLE = {{"row": {{}}, "list": []}}
_ROW, _LIST = TABLE["row"], TABLE["list"]
_ROW["word"] = "$a"
_UNUSED = _LIST.append("$b")
r = rule(lambda ctx: write(ctx, str(TABLE)))""",
        "$f/BUILD": _call("r"),
    },
    "absent macro's query and glob": {
        "MODULE.bazel": _ARCHIVE,
        "archive/BUILD": "",
        "archive/defs.bzl": """
def m(name):
    native.genquery(name = "q.txt", expression = "deps(//$f/s)", scope = ["//$f/s"],
                    tags = ["manual"])
    native.filegroup(name = name, srcs = ["q.txt"] + native.glob(["*/x"], allow_empty = True))""",
        "$f/BUILD": _call("m", file="@$f//:defs.bzl"),
        "$f/s/BUILD": PUBLIC + 'filegroup(name = "s", srcs = [":$a"])\nfilegroup(name = "$a")',
        "$f/$pick/BUILD": "",
        **{f"$f/{name}/x": "" for name in ("one", "two")},
    },
    "other module's extension": {
        "MODULE.bazel": """bazel_dep(name = "$f")
archive_override(module_name = "$f", $archive)
$f = use_extension("@$f//:repo.bzl", "e$f")
[$f.use(file = "//$f:go.mod", word = w) for w in sorted(["one", "two", "BAD"], key = "$pick".count)]
use_repo($f, "$f.made")""",
        "archive/MODULE.bazel": 'module(name = "$f")',
        "archive/BUILD": "",
        "archive/repo.bzl": _repository('ctx.file("a.txt", ctx.attr.text)', '"text": attr.string()')
        + """
def _e(ctx):
    tag = ctx.modules[0].tags.use[-1]
    sums = ctx.read(ctx.path(tag.file).dirname.get_child("go.sum"))
    repo(name = "$f.made", text = tag.word + sums)
e$f = module_extension(_e, tag_classes = {
    "use": tag_class(attrs = {"file": attr.label(), "word": attr.string()})})""",
        "$f/go.mod": "",
        "$f/go.sum": "$a",
        "$f/BUILD": _out('["@$f.made//:a.txt"]'),
    },
    "rule links a folder": {
        "MODULE.bazel": _OWN_RULE.replace('"$f")', '"$f", path = "$f/x")'),
        "$f/repo.bzl": """
def _repo(ctx):
    ctx.symlink("%s/%s" % (ctx.workspace_root, ctx.attr.path), "src")
    ctx.file("BUILD", 'filegroup(name = "out", srcs = glob(["src/*/f"]), visibility = ["%s"])' %
             "//visibility:public")
repo = repository_rule(_repo, attrs = {"path": attr.string()})""",
        "$f/x/kept/f": "",
        "$f/x/$a/f": "",
        "$f/BUILD": _out('["@$f//:out"]'),
    },
    "rule reads the environment": {
        "MODULE.bazel": _OWN_RULE,
        ".bazelrc": "common --repo_env=$f=$a",
        "$f/repo.bzl": _repository('ctx.file("a.txt", ctx.getenv("$f", ""))'),
        **_USES_REPOSITORY,
    },
    "pin": {
        "MODULE.bazel": _ARCHIVE,
        "archive/BUILD": "",
        "archive/defs.bzl": f'{_WRITE}r = rule(lambda ctx: write(ctx, "$a"))',
        "$f/BUILD": _call("r", file="@$f//:defs.bzl"),
    },
    "patch": {
        "MODULE.bazel": _HTTP + '$f(name = "$f", patches = ["//$f:a.patch"], $archive)',
        "archive/BUILD": _EXPORT,
        "archive/a.txt": "old\n",
        "$f/a.patch": "--- a.txt\n+++ a.txt\n@@ -1 +1 @@\n-old\n+$a\n",
        **_USES_REPOSITORY,
    },
    "absent macro": {
        "MODULE.bazel": _ARCHIVE,
        "archive/BUILD": "",
        "archive/defs.bzl": """
def m(name, word, config = "@@//$f/c:a.txt"):
    native.genrule(name = name + "_word", outs = ["word.txt"], cmd = "echo %s >$$@" % word)
    native.filegroup(name = name, srcs = [config, "word.txt"] + native.glob(["d/*"]))""",
        "$f/BUILD": _call("m", 'word = "$b"', "@$f//:defs.bzl"),
        "$f/d/$c": "",
        "$f/c/BUILD": _EXPORT,
        "$f/c/a.txt": "$a",
    },
    "absent repository uses the checkout": {
        "MODULE.bazel": _ARCHIVE,
        "archive/BUILD": _out('["@@//$f/c", ":r"]', 'load("@@//$f:defs.bzl", "r")\n')
        + 'r(name = "r")',
        "$f/defs.bzl": f'{_WRITE}r = rule(lambda ctx: write(ctx, "$b"))',
        "$f/BUILD": _out('["@$f//:out"]'),
        "$f/c/BUILD": PUBLIC + 'filegroup(name = "c", srcs = ["a.txt"])',
        "$f/c/a.txt": "$a",
    },
    "profile": {
        "MODULE.bazel": _OWN_RULE.replace('name = "$f"', 'name = "local_config_cuda"'),
        "$f/repo.bzl": _repository(
            'ctx.file("cuda/BUILD", ctx.file("cuda/build_defs.bzl", '
            '"def if_cuda_is_configured(x, no_cuda = []):\\n    return no_cuda") or "")'
        ),
        "$f/BUILD": _out(
            'if_cuda_is_configured(["b.txt"], ["a.txt", "$pick.txt"])',
            'load("@local_config_cuda//cuda:build_defs.bzl", "if_cuda_is_configured")\n',
        ),
        "$f/a.txt": "$a",
        "$f/b.txt": "$b",
        **_PICKS,
    },
    "target that no test needs": {
        "$f/BUILD": _out("[]")
        + 'genrule(name = "g", srcs = ["a.txt"], outs = ["o"], cmd = "! grep BAD $$< >$$@")',
        "$f/a.txt": "$a",
    },
    "GPU test": {
        "$f/BUILD": _out("[]", SH_TEST)
        + """genrule(name = "g", srcs = ["a.txt"], outs = ["o"], tags = ["manual"],
    cmd = "! grep BAD $$< && touch $$@")
sh_test(name = "gpu", srcs = ["//:check.sh"], data = ["o"], tags = ["requires-gpu-nvidia"])""",
        "$f/a.txt": "$a",
    },
    "external test": {
        "$f/BUILD": _out("[]", SH_TEST)
        + 'sh_test(name = "scan", srcs = ["scan.sh"], tags = ["external", "no-sandbox"])',
        "$f/scan.sh": '#!/bin/sh\n! grep BAD "$$(dirname "$$(realpath "$$0")")/notes.md"\n',
        "$f/notes.md": "$a",
    },
    "suite of manual tests": {
        "$f/BUILD": _out("[]", SH_TEST)
        + """test_suite(name = "suite", tests = [":$pick"])
[sh_test(name = n, srcs = ["//:check.sh"], data = [n + ".txt", "a.txt"], tags = ["manual"])
 for n in ["one", "two", "BAD"]]""",
        "$f/a.txt": "$a",
        **_PICKS,
    },
    "odd label": {
        "$f/BUILD": _out("[]", SH_TEST)
        + 'sh_test(name = "a#b", srcs = ["//:check.sh"], data = ["a b.txt"], env = {"W": "$b"})',
        "$f/a b.txt": "$a",
    },
    "documentation": {"$f/BUILD": _out("[]") + "# $b", "$f/README.md": "$a"},
}

FROM_BAZEL_8 = {
    "symbolic macro": {
        "$f/defs.bzl": """
def _m(name, visibility, srcs):
    native.filegroup(name = name, visibility = visibility, srcs = srcs + ["b.txt"])
m = macro(implementation = _m, attrs = {"srcs": attr.label_list(allow_files = True)})""",
        "$f/BUILD": _call("m", 'srcs = ["a.txt", "$pick.txt"]') + 'exports_files(["b.txt"])',
        "$f/a.txt": "$a",
        "$f/b.txt": "$b",
        **_PICKS,
    },
    "set": {
        "$f/defs.bzl": 'ALL = set(["one", "two", "BAD"])\nREST = ALL - set(["$pick"])',
        "$f/BUILD": _out('[n + ".txt" for n in ALL - REST]', 'load(":defs.bzl", "ALL", "REST")\n'),
        **_PICKS,
    },
    "label that is not ASCII": {
        "$f/BUILD": _out("[]", SH_TEST)
        + 'sh_test(name = "é", srcs = ["//:check.sh"], data = ["ü.txt"])',
        "$f/ü.txt": "$a",
    },
    "conditional import": {
        ".bazelrc": "build --define=$f=old\ntry-import-if-bazel-version >=8.0.0 %workspace%/$f/rc",
        "$f/rc": "build --define=$f=$a",
        "$f/BUILD": PUBLIC + 'genrule(name = "out", outs = ["o.txt"], cmd = "echo $$($f) >$$@")',
    },
}

_TEXT_RULE = _repository('ctx.file("a.txt", ctx.attr.text)', '"text": attr.string()')
_LOAD_RULE = 'load("//$f:repo.bzl", $f = "repo")\n'
_LOAD_HTTP = 'load("@bazel_tools//tools/build_defs/repo:http.bzl", $f = "http_archive")\n'

WORKSPACE_ONLY = {
    "declaration from a generated value": {
        "WORKSPACE": 'load("//$f:first.bzl", ${f}r = "r")\n'
        '${f}r(name = "$f.v", v = "$a")\nload("@$f.v//:v.bzl", ${f}V = "V")\n'
        + _LOAD_RULE
        + '$f(name = "$f", text = ${f}V)',
        "$f/first.bzl": FEATURES["extension loads from a repository"]["$f/first.bzl"],
        "$f/repo.bzl": _TEXT_RULE,
        **_USES_REPOSITORY,
    },
    "first declaration wins": {
        "WORKSPACE": 'load("//$f:deps.bzl", $f = "deps")\n$f()',
        "$f/deps.bzl": """load(":repo.bzl", "repo")
def deps():
    for word in sorted(["one", "two", "BAD"], key = "$pick".count, reverse = True):
        if not native.existing_rule("$f"):
            repo(name = "$f", text = word + "$a")""",
        "$f/repo.bzl": _TEXT_RULE,
        **_USES_REPOSITORY,
    },
    "last declaration wins": {
        "WORKSPACE": _LOAD_RULE + '[$f(name = "$f", text = w) '
        'for w in sorted(["one", "two", "BAD"], key = "$pick".count)]',
        "$f/repo.bzl": _TEXT_RULE,
        **_USES_REPOSITORY,
    },
    "dependency of a dependency": {
        "WORKSPACE": _LOAD_HTTP + '$f(name = "$f.outer", $archive)\n'
        'load("@$f.outer//:deps.bzl", ${f}d = "deps")\n${f}d(word = "$b")',
        "archive/BUILD": "",
        "archive/deps.bzl": _TEXT_RULE
        + 'def deps(word):\n    repo(name = "$f", text = word + "$a")',
        **_USES_REPOSITORY,
    },
    "dependency declares before the checkout": {
        "WORKSPACE": _LOAD_HTTP + '$f(name = "$f.outer", $archive)\n'
        'load("@$f.outer//:deps.bzl", ${f}d = "deps")\n${f}d()\n'
        'load("//$f:deps.bzl", ${f}own = "deps")\n${f}own()',
        "archive/BUILD": "",
        "archive/deps.bzl": _TEXT_RULE + 'def deps():\n    repo(name = "$f", text = "$a")',
        "$f/repo.bzl": _TEXT_RULE,
        "$f/deps.bzl": 'load(":repo.bzl", "repo")\ndef deps():\n'
        '    native.existing_rule("$f") or repo(name = "$f", text = "unused")',
        **_USES_REPOSITORY,
    },
    "files named by strings": {
        "WORKSPACE": _LOAD_RULE + '$f(name = "$f", patch = "//$f:a.patch", '
        'links = {"//$f:x.BUILD": "BUILD.bazel", "//$f:b.txt": "b.txt"}, $archive)',
        "archive/a.txt": "old\n",
        "$f/repo.bzl": """
def _repo(ctx):
    ctx.download_and_extract(ctx.attr.urls, integrity = ctx.attr.integrity)
    ctx.patch(ctx.path(Label(ctx.attr.patch)))
    for label, name in ctx.attr.links.items():
        ctx.symlink(ctx.path(Label(label)), name)
repo = repository_rule(_repo, attrs = {"urls": attr.string_list(), "integrity": attr.string(),
                                       "patch": attr.string(), "links": attr.string_dict()})""",
        "$f/a.patch": "--- a.txt\n+++ a.txt\n@@ -1 +1 @@\n-old\n+$a\n",
        "$f/b.txt": "$b",
        "$f/x.BUILD": _out('["a.txt", "b.txt", ":g"]')
        + 'genrule(name = "g", outs = ["o.txt"], cmd = "echo $c >$$@")',
        "$f/BUILD": _out('["@$f//:out"]'),
    },
    "vendored folder": {
        "WORKSPACE": _LOAD_RULE + '$f(name = "$f", path = "$f/m")',
        "$f/repo.bzl": """
def _repo(ctx):
    ctx.symlink(ctx.path(ctx.attr._root).dirname.get_child(ctx.attr.path), ".")
repo = repository_rule(_repo, attrs = {"path": attr.string(),
                                       "_root": attr.label(default = "//:unused")})""",
        "$f/m/WORKSPACE": "",
        **{path: text for path, text in _MODULE.items() if "MODULE" not in path},
    },
    "bind": {
        "WORKSPACE": 'bind(name = "$f", actual = "//$f:$pick")',
        "$f/BUILD": _out('["//external:$f"]')
        + '[filegroup(name = n, srcs = [n + ".txt", "a.txt"]) for n in ["one", "two", "BAD"]]',
        "$f/a.txt": "$a",
        **_PICKS,
    },
    "repository mapping": {
        "WORKSPACE": _LOAD_RULE + '[$f(name = "$f." + w, text = w + "$a") '
        'for w in ["one", "two", "BAD"]]\n'
        'local_repository(name = "$f", path = "$f/m", repo_mapping = {"@inner": "@$f.$pick"})',
        ".bazelignore": "$f/m",
        "$f/repo.bzl": _TEXT_RULE,
        "$f/m/WORKSPACE": "",
        "$f/m/BUILD": _out('["@inner//:a.txt"]'),
        "$f/BUILD": _out('["@$f//:out"]'),
    },
    "toolchain that a dependency registers": {
        "WORKSPACE": _LOAD_HTTP + '$f(name = "$f", $archive)\n'
        'load("@$f//:deps.bzl", ${f}d = "deps")\n${f}d("$pick")',
        "archive/deps.bzl": 'def deps(w):\n    native.register_toolchains("@$f//:%s.chain" % w)',
        "archive/defs.bzl": FEATURES["module's toolchain"]["$f/m/defs.bzl"],
        "archive/BUILD": f"""load(":defs.bzl", "tool")\n{PUBLIC}toolchain_type(name = "type")
[(tool(name = n, srcs = ["a.txt", n + ".txt"]),
  toolchain(name = n + ".chain", toolchain = n, toolchain_type = ":type"))
 for n in ["one", "two", "BAD"]]""",
        "archive/a.txt": "$a",
        **{path.replace("$f", "archive"): text for path, text in _PICKS.items()},
        "$f/BUILD": _call("r", file="@$f//:defs.bzl"),
    },
}

SPARE_PACKAGE = {
    "spare/BUILD": 'load("//rules:defs.bzl", "NAME")\nfilegroup(name = NAME, srcs = ["d/a.md"])\n',
    "spare/d/a.md": "",
    "rules/BUILD": "",
    "rules/defs.bzl": 'NAME = "docs"\n',
}
"""No test uses it. Each of BREAKAGES, laid over it, makes `bazel test //...` fail."""

_BUILD, _DEFS = SPARE_PACKAGE["spare/BUILD"], SPARE_PACKAGE["rules/defs.bzl"]
BREAKAGES = {
    "unknown attribute": {"spare/BUILD": _BUILD.replace("srcs", "src")},
    "missing attribute": {"spare/BUILD": _BUILD + 'genrule(name = "g", cmd = "true")'},
    "mistyped attribute": {"spare/BUILD": _BUILD + 'filegroup(name = "g", srcs = "d/a.md")'},
    "duplicate label": {"spare/BUILD": _BUILD.replace('"d/a.md"', '"d/a.md", ":d/a.md"')},
    "missing target": {"spare/BUILD": _BUILD.replace("d/a.md", "//rules:none")},
    "cycle": {"spare/BUILD": _BUILD.replace("d/a.md", ":docs")},
    "new package boundary": {"spare/d/BUILD": ""},
    "deleted file": {"spare/d/a.md": None},
    "deleted BUILD file": {"rules/BUILD": None},
    "private .bzl": {"rules/defs.bzl": f'visibility("private")\n{_DEFS}'},
    "byte order mark": {"spare/BUILD": f"\ufeff{_BUILD}"},
    "tab": {"rules/defs.bzl": f"{_DEFS}def f():\n\tpass\n"},
    "bad escape": {"rules/defs.bzl": f'{_DEFS}OTHER = "\\d"\n'},
    "def in a BUILD file": {"spare/BUILD": f"{_BUILD}def f():\n    pass\n"},
    "global assigned twice": {"rules/defs.bzl": _DEFS * 2},
    "unknown module": {"MODULE.bazel": 'bazel_dep(name = "nowhere", version = "1")'},
    "filter that leaves no test": {".bazelrc": "test --test_tag_filters=nothing"},
    "CRLF on checkout": {".gitattributes": "check.sh eol=crlf\n"},
}
