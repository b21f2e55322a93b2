"""Small packages that each use one part of Starlark or of Bazel's API. Bazel is their oracle."""

# ruff: noqa: E501

from tests.bzlyard_tests.graph.loaders import dedented

# Each is evaluated in a .bzl file and turned to text by `str`.
EXPRESSIONS = {
    "arithmetic": "[7 // 2, -7 // 2, -7 % 3, 2 * 3 - 1, 1 << 40, 6 & 3, 6 | 3, 6 ^ 3, ~5, 0x1F, 0o17]",
    "floats": "[7 / 2, 1.5 + 1, int(2.9), float(3), 1e3, abs(-2)]",
    "big_int": "(1 << 70) + 1",
    "repeat": '["ab" * 2, [1] * 3, (1, 2) + (3,), 2 * [0]]',
    "compare": '[1 < 2, "a" >= "b", [1, 2] < [1, 3], (1,) == (1,), None == None, 1 != "1"]',
    "logic": '[0 or "x", [] and 1, not {}, 1 if "" else 2, "a" in "cat", 3 not in [1]]',
    "slices": '["abcdef"[1:-1], "abcdef"[::-2], [1, 2, 3][-1], (1, 2, 3)[:2], "abc"[5:]]',
    "percent": '["%s-%d-%r" % ("a", 1, "b"), "%x %o %%" % (255, 8), "%s" % [1], "%s" % None]',
    "format": '["{} {}".format(1, "a"), "{1}{0}".format("a", "b"), "{x}{{}}".format(x = [1, "a"])]',
    "case": '["aB c".upper(), "aB".lower(), "ab cd".title(), "aB".capitalize()]',
    "split": '["a,b,,c".split(","), "a.b.c".rsplit(".", 1), "a.b.c".split(".", 1), "a\\nb".splitlines()]',
    "partition": '["a:b:c".partition(":"), "a:b:c".rpartition(":"), "abc".partition(":")]',
    "strip": '[" a ".strip(), "xxax".lstrip("x"), "a//".rstrip("/"), "ab".removeprefix("a"), "ab".removesuffix("b")]',
    "search": '["abab".find("b"), "abab".rfind("b"), "abab".count("ab"), "ab".index("b"), "aaa".replace("a", "b", 2)]',
    "predicates": '["a1".isalnum(), "12".isdigit(), "A".isupper(), " ".isspace(), "ab".startswith(("x", "a")), "ab".endswith("b")]',
    "elems": '[c for c in "abc".elems()]',
    "escapes": """["a\\tb", r"a\\tb", 'q"q', "\\101", '''x'y''']""",
    "comprehensions": "[[(a, b) for a in range(3) if a for b in range(a)], {k: v for k, v in [(2, 1), (1, 2)]}]",
    "dict_methods": '[{"b": 1, "a": 2}.keys(), {"a": 1}.items(), {"a": 1}.values(), {}.get("x", 3), dict([("a", 1)], b = 2)]',
    "dict_union": '{"a": 1, "b": 1} | {"b": 2, "c": 3}',
    "sorted": '[sorted(["b", "A"]), sorted([1, 3, 2], reverse = True), sorted(["bb", "c"], key = len), reversed([1, 2])]',
    "builtins": "[min(3, 1), max([1, 5]), any([0, 1]), all([]), len({}), bool([0]), tuple([1]), list(range(5, 0, -2))]",
    "zip": '[zip([1, 2], ("a", "b", "c")), enumerate(["a"], 1)]',
    "int": '[int("12"), int("ff", 16), int("-0b11", 0), int(True)]',
    "hash": '[hash("abc"), hash("a much longer piece of text")]',
    "lambda": "(lambda a, b = 2, *c, **d: (a, b, c, d))(1, z = 3)",
    "types": '[type(x) for x in [1, "", [], {}, (), None, True, 1.0, range(1), struct(), depset(), Label("//a"), select({"//a": []})]]',
    "type_of_select_sum": 'type([1] + select({"//a": []})) == type(select({"//b": ""}))',
    "struct": '[struct(a = 1).a, hasattr(struct(a = 1), "b"), getattr(struct(), "b", 2), struct(a = 1) == struct(a = 1)]',
    "struct_dir": '[x for x in dir(struct(b = 1, a = 2)) if not x.startswith("to_")]',
    "provider": 'provider(fields = ["a"]) != None',
    "json": '[json.encode({"b": [1, None, True], "a": struct(x = "y")}), json.decode(\'{"a": [1, "b"]}\')]',
    "depset": '[depset([3, 1, 3]).to_list(), depset(["a"], transitive = [depset(["b", "a"]), depset(["c"])]).to_list()]',
    "depset_preorder": 'depset(["a"], order = "preorder", transitive = [depset(["b"], order = "preorder")]).to_list()',
    "depset_truth": "[bool(depset()), bool(depset([1]))]",
    "depset_keywords": 'depset(direct = [1], transitive = [depset([2])], order = "postorder").to_list()',
    "text_of_values": '[str(None), repr("a"), str((1,)), str({"a": [True]})]',
    "sorted_keys": '[sorted({"b": 1, "a": 2}), max(["a", "bb"], key = len), [1, 2].index(2), {"a": 1}.popitem()]',
    "keyword_arguments": '[enumerate(["a"], start = 1), int("7", base = 8), {}.get("a", default = 1)]',
    "search_ranges": '["abab".find("a", 1), "abab".count("a", 1, 3), "abc".startswith("b", 1), "abc".endswith("b", 0, 2)]',
    "none_bounds": '[(lambda n: ["abc"[:n], "abc"[n:1], [1, 2][:n]])(x) for x in (None, 1, -1)] + ["abc"[None:2]]',
    "lenient_methods": '[[1, 2].pop(-1), "aa".replace("a", "b", -1), " a".strip(None), "ab".startswith("a", None), struct(a = 1).to_json()]',
    "sorted_forms": '[sorted([2, 1], key = None), sorted(["bb", "c"], len)]',
    "api_members": '[hasattr(cc_common, "link"), hasattr(java_common, "merge"), aspect(lambda t, c: [], ["deps"]) != None]',
    "split_edges": '["".split(","), "a,b".split(",", 0), "a\\n".splitlines(True), "ab".replace("", "-"), "a,b".rsplit(",")]',
    "join_iterables": '[",".join(("a", "b")), ",".join({"a": 1, "b": 2}), "".join("ab".elems())]',
    "provider_instance": '[(type(x), x.a) for x in [provider("Doc.", fields = {"a": "Doc."})(a = 1)]]',
    "select_truth": '[bool(select({"//a": []})), select({"//a": []}) == [], select({"//a": ""}) != ""]',
    "select_types": '[type(x) for x in [select({"//a": 1}), select({"//a": {}}), "a" + select({"//a": "b"}), select({"//a": None})]]',
    "label_sorted": '[x.name for x in sorted([Label("//b"), Label("//a")])]',
    "label_getattr": '[hasattr(Label("//a"), "name"), hasattr("//a", "name"), getattr(Label("//a:b"), "name")]',
    "label_fields": '[(x.name, x.package, x.workspace_name, x.workspace_root) for x in [Label("//a/b"), Label(":c")]]',
    "label_methods": '[Label("//a:b").same_package_label("c").name, Label("//a:b").relative(":d").package]',
    "label_equality": '[Label("//a") == Label("//a:a"), Label("//a") == "//a:a", {Label("//a"): 1}[Label("@//a:a")]]',
    "label_text": '[str(Label("//a")).lstrip("@"), ("%s" % Label("//a")).lstrip("@"), "{}".format(Label("//a")).lstrip("@")]',
}

_RULE = "def _impl(ctx):\n    pass\n"

# Each is a package; `PKG` in a text stands for its path.
PACKAGES = {
    "statements": {
        "defs.bzl": """
            def _counter():
                seen = []
                def add(x):
                    seen.append(x)
                    return len(seen)
                return add

            def tags(first, *rest, last = "z", **more):
                add = _counter()
                out = []
                for i, (a, b) in enumerate([(1, 2), (3, 4), (5, 6), (7, 8)]):
                    if i == 0:
                        continue
                    elif a == 7:
                        break
                    else:
                        pass
                    out.append("%d_%d" % (add(a), b))
                same = out
                same += [first]; same.extend(rest)
                table = {"k": ["a"]}
                table["k"] += ["b"]
                other = table
                other |= {"n": ["c"]}
                n = 1
                n += 2
                n *= 3
                n |= 4
                out.insert(0, str(n))
                out.remove("y")
                return out + table.pop("k") + table.setdefault("n", []) + [last] + more.keys()
            """,
        "BUILD": """
            load(":defs.bzl", renamed = "tags")
            A, [B, C] = "a", ["b", "c"]
            A = A + \\
                "2"
            filegroup(name = A, tags = [",".join(renamed("x", "y", "w", q = 1)), B, C])
            """,
    },
    "select_sums": {
        "defs.bzl": """
            def lib(name, deps = [], **kwargs):
                deps = list(deps) if type(deps) == "list" else deps
                deps += select({":on": [":a"], "//conditions:default": []})
                deps += [":b"]
                kwargs["copts"] = kwargs.get("copts", [])
                kwargs["copts"] += select({Label("//PKG:on"): ["-x"]}, no_match_error = "no")
                native.cc_library(name = name, deps = deps, **kwargs)
            """,
        "BUILD": """
            load(":defs.bzl", "lib")
            config_setting(name = "on", define_values = {"a": "b"})
            lib(name = "plain", deps = [":c"])
            lib(name = "chosen", deps = select({":off": [":d"]}) + [":e"], copts = ["-y"])
            cc_library(name = "tuple", srcs = ("a.cc",), hdrs = select({":on": ("a.h",)}))
            """,
    },
    "select_scalars": {
        "BUILD": """
            genrule(name = "text", outs = ["o"], cmd = "a " + select({":x": "b", ":y": "c"}) + " d")
            cc_test(name = "dict", env = {"A": "1"} | select({":x": {"B": "2"}, ":y": {}}))
            cc_binary(name = "flag", linkstatic = select({":x": True, ":y": False}))
            alias(name = "one", actual = select({":x": ":text", "//conditions:default": "//other"}))
            """,
    },
    "select_none": {
        "defs.bzl": _RULE + 'r = rule(_impl, attrs = {"dep": attr.label(default = "//other:d")})',
        "BUILD": """
            load(":defs.bzl", "r")
            r(name = "a", dep = select({":x": None, "//conditions:default": ":y"}))
            r(name = "b", dep = None, tags = None)
            r(name = "c", dep = ":z")
            """,
    },
    "labels": {
        "defs.bzl": """
            def group(name):
                native.filegroup(
                    name = name,
                    srcs = [Label("//other"), Label(":f"), native.package_relative_label("g")],
                    tags = [native.package_name(), native.repository_name()],
                )
            """,
        "BUILD": """
            load("//PKG:defs.bzl", "group")
            group("a")
            filegroup(name = "b/c+d@e", srcs = ["x/y.txt", ":z", "//other/deep", "@//other:q", "é.txt"])
            filegroup(name = "external", srcs = ["@platforms//os:linux", "@platforms"])
            filegroup(name = package_name().replace("/", "_"))
            """,
    },
    "rule_attributes": {
        "defs.bzl": _RULE
        + """
everything = rule(
    implementation = _impl,
    attrs = dict({
        "dep": attr.label(default = Label("//other:default")),
        "deps": attr.label_list(default = [":near"]),
        "keyed": attr.label_keyed_string_dict(),
        "text": attr.string(default = "//not:edge"),
        "texts": attr.string_list(),
        "table": attr.string_dict(),
        "lists": attr.string_list_dict(),
        "count": attr.int(),
        "counts": attr.int_list(),
        "flag": attr.bool(),
        "out": attr.output(),
        "outs": attr.output_list(),
    }, _tool = attr.label(default = "//other:tool", executable = True, cfg = "exec")),
)
check_test = rule(_impl, test = True, attrs = {"_runner": attr.label(default = ":runner")})
""",
        "BUILD": """
            load(":defs.bzl", "check_test", other_name = "everything")
            other_name(name = "bare")
            other_name(
                name = "full", dep = "a", deps = ["b"], keyed = {":c": ":d"}, text = ":e",
                texts = [":f"], table = {":g": ":h"}, lists = {"i": [":j"]}, count = 0,
                counts = [1], flag = True, out = "k", outs = ["l", "m/n"],
                target_compatible_with = ["@platforms//os:linux"],
                exec_properties = {"test.Pool": "gpu"},
            )
            check_test(name = "t", size = "small", shard_count = 2, flaky = True, args = ["//a"])
            """,
    },
    "rule_outputs": {
        "defs.bzl": _RULE
        + """
def _outputs(name, suffix):
    return {"x": name + suffix}

fixed = rule(_impl, attrs = {"kind": attr.string()}, outputs = {"a": "%{name}.%{kind}", "b": "lib%{name}.a"})
computed = rule(_impl, attrs = {"suffix": attr.string(default = ".d")}, outputs = _outputs)
""",
        "BUILD": """
            load(":defs.bzl", "computed", "fixed")
            fixed(name = "f", kind = "txt")
            computed(name = "c")
            computed(name = "d", suffix = ".e")
            filegroup(name = "user", srcs = ["f.txt"])
            """,
    },
    "computed_default": {
        "defs.bzl": _RULE
        + """
def _tool(flavour):
    return Label("//other:" + flavour)

r = rule(_impl, attrs = {"flavour": attr.string(default = "plain"), "_tool": attr.label(default = _tool)})
""",
        "BUILD": 'load(":defs.bzl", "r")\nr(name = "a")\nr(name = "b", flavour = "hot")',
    },
    "aspects": {
        "defs.bzl": _RULE
        + """
Info = provider(fields = ["a"])
walk = aspect(lambda target, ctx: [], attr_aspects = ["deps"], attrs = {"_tool": attr.label(default = "//other:lint")})
flip = transition(implementation = lambda settings, attr: {}, inputs = [], outputs = [])
r = rule(_impl, attrs = {"deps": attr.label_list(aspects = [walk], providers = [Info, CcInfo], cfg = flip)}, provides = [Info])
""",
        "BUILD": 'load(":defs.bzl", "r")\nr(name = "a", deps = [":b"])',
    },
    "build_settings": {
        "defs.bzl": _RULE + "flag = rule(_impl, build_setting = config.string(flag = True))",
        "BUILD": """
            load(":defs.bzl", "flag")
            flag(name = "f", build_setting_default = "//not:edge")
            label_flag(name = "l", build_setting_default = ":f")
            config_setting(name = "c", flag_values = {":f": "x"}, constraint_values = [":v"])
            constraint_setting(name = "s")
            constraint_value(name = "v", constraint_setting = ":s")
            platform(name = "p", constraint_values = [":v"], parents = [":q"], exec_properties = {"a": "b"})
            toolchain_type(name = "type")
            """,
    },
    "native_rules": {
        "BUILD": """
            cc_library(
                name = "lib", srcs = ["a.cc"], hdrs = ["a.h"], textual_hdrs = ["a.inc"], deps = [":x"],
                implementation_deps = [":y"], data = ["d"], copts = ["-I:x"], includes = ["."],
                defines = ["A"], linkopts = ["-lm"], alwayslink = 1, strip_include_prefix = "/a",
                additional_compiler_inputs = ["i"], compatible_with = [], features = ["-f"],
            )
            cc_binary(name = "bin", deps = [":lib"], malloc = ":m", additional_linker_inputs = ["v.lds"])
            cc_import(name = "imp", static_library = "a.a", shared_library = "a.so", hdrs = ["b.h"])
            cc_shared_library(name = "so", deps = [":lib"], dynamic_deps = [":other"])
            cc_test(name = "test", srcs = ["t.cc"], timeout = "long", args = ["$(location d)"], env = {"A": "b"})
            py_library(name = "py", srcs = ["a.py"], imports = ["."])
            py_binary(name = "pybin", srcs = ["m.py"], main = "m.py", deps = [":py"])
            py_test(name = "pytest", srcs = ["pytest.py"], data = [":bin"])
            sh_library(name = "shlib", srcs = ["l.sh"])
            sh_binary(name = "sh", srcs = ["a.sh"], deps = [":shlib"])
            sh_test(name = "shtest", srcs = ["a.sh"], local = True)
            proto_library(name = "proto", srcs = ["a.proto"], exports = [":p"], deps = [":p"])
            java_library(name = "java", srcs = ["A.java"], resources = ["r"], runtime_deps = [":j"], plugins = [":k"])
            genrule(name = "gen", srcs = ["in"], outs = ["sub/out"], tools = [":bin"], toolchains = [":tc"], cmd = "x")
            filegroup(name = "group", srcs = ["sub/out"], data = ["d"], output_group = "g")
            """,
    },
    "globs": {
        **dict.fromkeys(["a.cc", "b.cc", "b_test.cc", ".hidden.cc", "a b.txt", "[x].txt"], ""),
        **dict.fromkeys(["d/c.cc", "d/e/f.cc", "d/e/g.h", ".git_like/h.cc", "d.cc/i.h"], ""),
        **dict.fromkeys(["sub/BUILD", "sub/no.cc", "d/sub/BUILD.bazel", "d/sub/no.cc"], ""),
        "BUILD": """
            filegroup(name = "flat", srcs = glob(["*.cc"], exclude = ["*_test.cc"]))
            filegroup(name = "deep", srcs = glob(["**/*.cc"], ["d/e/**"]))
            filegroup(name = "every", srcs = glob(include = ["**"]))
            filegroup(name = "star", srcs = glob(["*"]))
            filegroup(name = "middle", srcs = glob(["d/**/*.h", "*/c.*", "a.cc", "a*.cc"]))
            filegroup(name = "literal", srcs = glob(["[x].txt", "absent.txt", "sub/no.cc"]))
            filegroup(name = "folders", tags = [",".join(glob(["*", "d/*"], exclude_directories = 0))])
            filegroup(name = "none", srcs = glob(["*.rs"], allow_empty = True))
            filegroup(name = "below", tags = subpackages(include = ["**"]))
            """,
    },
    "test_suites": {
        "BUILD": """
            test_suite(name = "implicit")
            test_suite(name = "empty", tests = [])
            test_suite(name = "gpu", tags = ["gpu"])
            test_suite(name = "not_gpu", tags = ["-gpu"])
            test_suite(name = "both", tags = ["+gpu", "-slow", "manual"])
            test_suite(name = "sized", tags = ["small"])
            test_suite(name = "default_size", tags = ["medium"])
            test_suite(name = "listed", tests = [":a", ":by_hand", ":gpu"], tags = ["gpu"])
            sh_test(name = "a", srcs = ["t.sh"], size = "small")
            sh_test(name = "b", srcs = ["t.sh"], tags = ["gpu"])
            sh_test(name = "c", srcs = ["t.sh"], tags = ["gpu", "slow"])
            sh_test(name = "by_hand", srcs = ["t.sh"], tags = ["gpu", "manual"])
            """,
    },
    "existing_rules": {
        "defs.bzl": """
            def lib(name):
                native.cc_library(name = name + "_impl", deps = [":x", "//other:y"], tags = ["t"])

            def summary(name):
                rules = native.existing_rules()
                one = native.existing_rule("m_impl")
                native.filegroup(name = name, tags = [
                    ",".join(["%s=%s" % (n, r["kind"]) for n, r in rules.items()]),
                    "%s %s %s" % (one["name"], one["generator_function"], one["generator_name"]),
                    "%s %s" % (list(one["deps"]), list(one["tags"])),
                    "%s %s" % (native.existing_rule("absent"), "first" in rules),
                    "tags %s" % list(rules["first"]["tags"]),
                ])
            """,
        "BUILD": """
            load(":defs.bzl", "lib", "summary")
            filegroup(name = "first")
            package_group(name = "friends")
            exports_files(["file"])
            lib(name = "m")
            summary(name = "summary")
            filegroup(name = "later")
            """,
    },
    "package_defaults": {
        "BUILD": """
            package(
                default_visibility = [":friends", "//other:__subpackages__"],
                default_testonly = True,
                default_deprecation = "old",
                features = ["layering_check"],
            )
            licenses(["notice"])
            package_group(name = "friends", packages = ["//a/...", "-//a/b"], includes = [":more"])
            package_group(name = "more", packages = ["public"])
            exports_files(["open.txt"])
            exports_files(["shy.txt"], visibility = ["//other:__pkg__"])
            cc_library(name = "inherits")
            cc_library(name = "own", visibility = ["//visibility:public"], testonly = False, deprecation = "new")
            """,
    },
    "reexports": {
        "inner.bzl": _RULE + "_hidden = rule(_impl)\nrules = struct(hidden = _hidden)\nX = ['x']",
        "outer.bzl": """
            load(":inner.bzl", _X = "X", _rules = "rules")
            visibility("public")
            X = _X + ["y"]
            hidden = _rules.hidden
            def by_name(kind, **kwargs):
                getattr(native, kind)(**kwargs) if hasattr(native, kind) else None
            """,
        "BUILD": """
            load(":outer.bzl", "X", "by_name", "hidden")
            [hidden(name = x) for x in X]
            by_name("filegroup", name = "yes")
            by_name("no_such_rule", name = "no")
            """,
    },
    "shadowing": {
        "defs.bzl": """
            def cc_library(name, type = "static", select = None, str = "s"):
                native.filegroup(name = name, tags = [type + str] + (select or []))
            """,
        "BUILD": """
            load(":defs.bzl", "cc_library")
            # A comment with + and é, then text that looks like code.
            cc_library(name = "a", select = ["é + x", "b += c"] + [("d" + # e
                "f")])
            """,
    },
    "modelled_rules": {
        "BUILD": """
            load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")
            load("@rules_python//python:defs.bzl", "py_test")
            load("@rules_shell//shell:sh_test.bzl", "sh_test")
            cc_library(name = "a", hdrs = ["a.h"])
            cc_test(name = "b", deps = [":a"], tags = ["gpu"])
            py_test(name = "c", srcs = ["c.py"])
            sh_test(name = "d", srcs = ["d.sh"])
            """,
    },
    "assignment_targets": {
        "defs.bzl": """
            def tags():
                keys, table = ["a", "b"], {"a": ["1"], "b": ["2"]}
                table[keys.pop()] += ["x"]
                text = "a"
                text += "b" if keys else "c"
                pair = (1,)
                pair += 2, 3
                return [str([keys, table, text, pair])]
            """,
        "BUILD": 'load(":defs.bzl", "tags")\nfilegroup(name = "a", tags = tags())',
    },
    "values_are_copied": {
        "BUILD": """
            SRCS = ["a"]
            CHOICE = select({":c": SRCS})
            filegroup(name = "x", srcs = SRCS)
            SRCS.append("b")
            filegroup(name = "y", srcs = SRCS)
            filegroup(name = "z", srcs = CHOICE)
            """,
    },
    "other_iterables": {
        "defs.bzl": """
            def groups():
                native.filegroup(name = "keys", srcs = {"a": 1, "b": 2}.keys())
                native.filegroup(name = "depset", srcs = depset(["a", "b"]))
                native.filegroup(name = "tuple", srcs = ("a",) + select({":c": ("b",)}))
                native.filegroup(name = "glob", srcs = native.glob(("*.bzl",), exclude = ()))
            """,
        "BUILD": 'load(":defs.bzl", "groups")\ngroups()',
    },
    "package_in_a_macro": {
        "defs.bzl": """
            def start():
                native.package(default_visibility = [Label("//other:group")], default_testonly = 1)
                native.exports_files(["f"])
            """,
        "BUILD": 'load(":defs.bzl", "start")\nstart()\nfilegroup(name = "a")',
    },
    "default_edges": {
        "BUILD": """
            package(default_applicable_licenses = ["//other:license"])
            cc_library(name = "a")
            cc_library(name = "b", applicable_licenses = [])
            """,
    },
    "toolchains": {
        "BUILD": """
            toolchain(
                name = "t", toolchain = ":impl", toolchain_type = ":type", target_settings = [":s"],
                exec_compatible_with = [":e"], target_compatible_with = [":f"],
            )
            cc_toolchain_suite(name = "suite", toolchains = {"k8": ":cc"})
            py_runtime(name = "py", interpreter = ":python", files = [":f"], coverage_tool = ":cov", python_version = "PY3")
            """,
    },
    "rarer_native_rules": {
        "BUILD": """
            java_library(name = "k", proguard_specs = ["p.cfg"], srcs = ["K.java"])
            java_import(name = "i", jars = ["a.jar"], srcjar = "s.jar")
            objc_library(name = "o", non_arc_srcs = ["a.m"], sdk_frameworks = ["F"], module_map = "m.modulemap")
            cc_binary(name = "c", reexport_deps = [":r"], win_def_file = "a.def", stamp = 0)
            cc_proto_library(name = "p", deps = [":proto"])
            genquery(name = "q", expression = "//a", scope = ["//a"])
            proto_lang_toolchain(name = "l", command_line = "x", runtime = ":rt", blacklisted_protos = [":b"])
            """,
    },
    "existing_rule_values": {
        "defs.bzl": """
            def copy(name, of):
                rule = native.existing_rule(of)
                native.cc_library(
                    name = name,
                    deps = rule["deps"],
                    copts = [str(rule[key]) for key in ("defines", "linkopts", "alwayslink")],
                    visibility = rule["visibility"],
                )
            """,
        "BUILD": """
            load(":defs.bzl", "copy")
            cc_library(name = "a", deps = [":x"] + select({":c": [":y"]}), defines = ["D"], visibility = ["//other:__pkg__"])
            copy(name = "b", of = "a")
            """,
    },
    "dict_for_a_list": {
        "BUILD": """
            filegroup(name = "a")
            filegroup(name = "all", srcs = existing_rules(), data = {"b": 1})
            """,
    },
    "private_attribute": {
        "defs.bzl": """
            SCRIPT = '''
            in="a keyword, in a string"
            '''
            r = rule(lambda ctx: [], attrs = {"_on": attr.bool()})
            def m():
                r(name = "a", **{"$on": True})
            """,
        "BUILD": 'load(":defs.bzl", "m")\nm()',
    },
    "both_build_files": {"BUILD": "this is not read", "BUILD.bazel": 'filegroup(name = "a")'},
    "empty": {"BUILD": ""},
}

# Packages that Bazel refuses, and the place that it blames.
BROKEN = {
    "syntax": ("BUILD:2", {"BUILD": '\nfilegroup(name = = "a")\n'}),
    "other_name": ("BUILD.bazel:2", {"BUILD.bazel": 'filegroup(name = "a")\nfail("no")\n'}),
    "undefined": ("BUILD:2", {"BUILD": "\nfilegroup(name = nope)\n"}),
    "operands": ("BUILD:2", {"BUILD": '\nfilegroup(name = "a", srcs = [] + "a")\n'}),
    "duplicate": ("BUILD:2", {"BUILD": 'filegroup(name = "a")\nfilegroup(name = "a")\n'}),
    "nameless": ("BUILD:2", {"BUILD": "\nfilegroup(srcs = [])\n"}),
    "bad_label": ("BUILD:2", {"BUILD": '\nfilegroup(name = "a", srcs = ["//a:b:c"])\n'}),
    "glob_up": ("BUILD:2", {"BUILD": '\nfilegroup(name = "a", srcs = glob(["../*"]))\n'}),
    "no_file": ("BUILD:2", {"BUILD": '\nload(":absent.bzl", "a")\n'}),
    "no_symbol": ("BUILD:2", {"BUILD": '\nload(":d.bzl", "b")\n', "d.bzl": "a = 1\n"}),
    "private": ("BUILD:2", {"BUILD": '\nload(":d.bzl", "_a")\n', "d.bzl": "_a = 1\n"}),
    "bzl_syntax": ("d.bzl:2", {"BUILD": 'load(":d.bzl", "a")\n', "d.bzl": "\na = = 1\n"}),
    "bzl_fails": ("d.bzl:2", {"BUILD": 'load(":d.bzl", "a")\n', "d.bzl": "\na = 1 // 0\n"}),
    "macro_fails": (
        "d.bzl:2",
        {"BUILD": 'load(":d.bzl", "m")\n\nm()\n', "d.bzl": 'def m():\n    fail("no")\n'},
    ),
    "frozen": ("BUILD:2", {"BUILD": 'load(":d.bzl", "a")\na.append(1)\n', "d.bzl": "a = []\n"}),
}

_LOAD = 'load(":d.bzl", "X")\n'
_RULE = {
    "d.bzl": 'X = rule(lambda ctx: [], attrs = {"n": attr.int(mandatory = True), "l": attr.label()})'
}
# The static loader reads these, and tells why Bazel will not: a place, a word of the cause, files.
REFUSED = {
    "mark": ("BUILD:1", "byte order mark", {"BUILD": "\ufefffilegroup(name = 'a')"}),
    "tab": ("d.bzl:2", "tab", {"BUILD": _LOAD, "d.bzl": "def X():\n\tpass\n"}),
    "escape": ("BUILD:2", "\\d", {"BUILD": "a = r'\\d' + '\\\\d'  # \\d\nb = '\\d'"}),
    "def": ("BUILD:2", "function", {"BUILD": "\ndef f():\n    pass\n"}),
    "kwargs": ("BUILD:2", "**kwargs", {"BUILD": "k = {'name': 'a'}\nfilegroup(**k)"}),
    "if": ("d.bzl:1", "`if`", {"BUILD": _LOAD, "d.bzl": "if True:\n    X = 1\n"}),
    "twice": ("d.bzl:2", "line 1", {"BUILD": _LOAD, "d.bzl": "X = [1]\nX += [2]\n"}),
    "late_load": (
        "d.bzl:2",
        "before",
        {"BUILD": _LOAD, "d.bzl": 'X = 1\nload(":e.bzl", "Y")', "e.bzl": "Y = 1"},
    ),
    "not_exported": (
        "BUILD:1",
        "export",
        {"BUILD": _LOAD, "d.bzl": 'load(":e.bzl", "X")', "e.bzl": "X = 1"},
    ),
    "unknown": ("BUILD:1", "`colour`", {"BUILD": "filegroup(name = 'a', colour = 1)"}),
    "slip": ("BUILD:1", "use `deps`", {"BUILD": "cc_library(name = 'a', dpes = [])"}),
    "missing": ("BUILD:1", "`actual`", {"BUILD": "alias(name = 'a')"}),
    "type": ("BUILD:1", "type list", {"BUILD": "cc_library(name = 'a', copts = '-g')"}),
    "own_unknown": ("BUILD:2", "`m`", {"BUILD": _LOAD + "X(name = 'a', n = 1, m = 1)", **_RULE}),
    "own_missing": ("BUILD:2", "`n`", {"BUILD": _LOAD + "X(name = 'a')", **_RULE}),
    "own_type": ("BUILD:2", "type int", {"BUILD": _LOAD + "X(name = 'a', n = '1')", **_RULE}),
    "repeated": ("BUILD:1", "twice", {"BUILD": "filegroup(name = 'a', srcs = ['x', ':x'])"}),
    "output": (
        "BUILD:1",
        "also declared",
        {"BUILD": "genrule(name = 'a', outs = ['b'], cmd = '')\nfilegroup(name = 'b')"},
    ),
    "boundary": (
        "BUILD:1",
        "/sub:d/x",
        {"BUILD": "filegroup(name = 'a', srcs = ['sub/d/x'])", "sub/BUILD": ""},
    ),
    "load_boundary": (
        "BUILD:1",
        "/sub:d.bzl",
        {"BUILD": 'load(":sub/d.bzl", "X")', "sub/BUILD": "", "sub/d.bzl": "X = 1"},
    ),
    "no_package": (
        "BUILD:1",
        "no package",
        {"BUILD": 'load("//PKG/sub:d.bzl", "X")', "sub/d.bzl": "X = 1"},
    ),
    "visibility": (
        "BUILD:1",
        "visibility()",
        {
            "BUILD": 'load("//PKG/sub:d.bzl", "X")',
            "sub/BUILD": _LOAD,
            "sub/d.bzl": 'visibility(["//PKG/other/..."])\nX = 1',
            "other/deep/BUILD": 'load("//PKG/sub:d.bzl", "X")',
        },
    ),
}


def all_files():
    """Every case as files of one workspace."""
    packages = {f"api/{name}": dedented(files) for name, files in PACKAGES.items()}
    packages |= {f"broken/{name}": files for name, (_, files) in BROKEN.items()}
    packages |= {f"refused/{name}": files for name, (*_, files) in REFUSED.items()}
    for name, expression in EXPRESSIONS.items():
        packages[f"language/{name}"] = {
            "value.bzl": f"VALUE = str({expression})\n",
            "BUILD": 'load(":value.bzl", "VALUE")\nfilegroup(name = "v", tags = [VALUE])\n',
        }
    return {
        f"{package}/{path}": text.replace("PKG", package)
        for package, files in packages.items()
        for path, text in files.items()
    }
