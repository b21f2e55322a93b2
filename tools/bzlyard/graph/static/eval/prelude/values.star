"""Bazel's value types, built from Starlark's own so that operators work on them.

A select over lists is the list `[_SELECT, branches]`; over strings, its JSON between two NULs; over
dicts, a dict with that string as a key. A label is a string that starts with `@@`. A set is a dict
whose values are `_MEMBER`.
"""

_SELECT = "\0select"
_MEMBER = "\0member"
_EMPTY_DEPSET = range(7, 7, 13)  # Unlike a struct, it is false.
_LABEL_MEMBERS = ("name", "package", "relative", "repo_name", "same_package_label", "workspace_name", "workspace_root", "to_list")
_PLAIN_TYPES = {"NoneType": 1, "bool": 1, "dict": 1, "int": 1, "list": 1, "string": 1, "tuple": 1}

def select(x, no_match_error = ""):
    if type(x) != "dict" or not x:
        fail("select() needs a dict with at least one condition")
    kinds = [type(value) for value in x.values()]
    if "string" in kinds:
        return "\0" + json.encode(x) + "\0"
    if "dict" in kinds:
        return {"\0" + json.encode(x) + "\0": None}
    return [_SELECT, dict(x)]

def _is_select(value):
    kind = type(value)
    if kind == "list":
        return _SELECT in value
    if kind == "string":
        return "\0" in value
    if kind == "dict":
        return None in value.values() and any([type(key) == "string" and "\0" in key for key in value])
    return False

def _is_label(value):
    return type(value) == "string" and value.startswith("@@")

def _is_set(value):
    return type(value) == "dict" and _MEMBER in value.values()

def _is_depset(value):
    return hasattr(value, "_depset") or (type(value) == "range" and repr(value) == repr(_EMPTY_DEPSET))

def type_(value):
    kind = type(value)
    if kind in ("NoneType", "bool", "int", "tuple"):
        return kind
    if _is_depset(value):
        return "depset"
    if _is_select(value):
        return "select"
    if _is_label(value):
        return "Label"
    return "set" if _is_set(value) else kind

def str_(value):
    return value[1:] if _is_label(value) else str(value)

def fail_(*args, msg = None, attr = None, sep = " "):
    words = ([] if msg == None else [msg]) + list(args)
    _host_fail(("attribute %s: " % attr if attr else "") + sep.join([str(word) for word in words]))

def print_(*_args, **_kwargs):
    pass

def bz_add(left, right):
    """`left += right`, which extends a list in place but makes a new select."""
    if type(left) == "list" and type(right) in ("list", "tuple"):
        if _SELECT in left or _SELECT in right:
            return left + list(right)
        left.extend(right)
        return left
    return left + right

def bz_or(left, right):
    """`left |= right`."""
    if type(left) == "dict" and not _is_select(left) and not _is_select(right):
        left.update(right)
        return left
    return left | right

def bz_label_in(package):
    return lambda text: _host_label(text, package)

def _label_member(label, name):
    repo, _, rest = label[2:].partition("//")
    package, _, target = rest.partition(":")
    home = "@@%s//%s" % (repo, package)
    return {
        "name": target,
        "package": package,
        "relative": lambda text: _host_label(text, home[1 if repo else 2:]),
        "repo_name": repo,
        "same_package_label": lambda other: home + ":" + other,
        "workspace_name": repo,
        "workspace_root": "external/" + repo if repo else "",
    }.get(name)

def set(elements = []):
    return {element: _MEMBER for element in elements}

def _set_result(name, own, others):
    for other in [set(other) for other in others]:
        if name == "union":
            own = own | other
        elif name == "symmetric_difference":
            own = set([e for e in own if e not in other] + [e for e in other if e not in own])
        else:
            own = set([e for e in own if (e in other) == (name == "intersection")])
    return dict(own)

def _replace(own, new):
    own.clear()
    own.update(new)

def _update(own, *others, **kwargs):
    """An empty set cannot be told from an empty dict, so the argument decides."""
    pairs = [type(e) in ("tuple", "list") for other in others if type(other) != "dict" for e in other]
    if _is_set(own) or not all(pairs) or any([_is_set(other) for other in others]):
        _replace(own, _set_result("union", own, others))
    else:
        own.update(*others, **kwargs)

def _set_member(own, name):
    if name in ("union", "intersection", "difference", "symmetric_difference"):
        return lambda *others: _set_result(name, own, others)
    if name.endswith("_update"):
        return lambda *others: _replace(own, _set_result(name[:-len("_update")], own, others))
    return {
        "add": lambda element: own.update({element: _MEMBER}),
        "discard": lambda element: own.pop(element, None) and None,
        "isdisjoint": lambda other: not any([e in own for e in other]),
        "issubset": lambda other: all([e in other for e in own]),
        "issuperset": lambda other: all([e in own for e in other]),
        "pop": lambda *args: own.pop(*args) if args else own.popitem()[0],
        "remove": lambda element: own.pop(element) and None,
        "update": lambda *others, **kwargs: _update(own, *others, **kwargs),
    }[name]

def bz_method(value, name):
    """`value.name`, for methods that take more in Bazel than in the interpreter."""
    if type(value) == "string":
        if name.endswith("swith"):
            return lambda affix, start, end = None: getattr(value[start or 0:len(value) if end == None else end], name)(affix)
        if name == "replace":
            return lambda old, new, count: value.replace(old, new) if count < 0 else value.replace(old, new, count)
        if name.endswith("strip"):
            return lambda _none: getattr(value, name)()
    if type(value) == "list" and name == "pop":
        return lambda index: value.pop(index + len(value) if index < 0 else index)
    if name == "to_json" and not hasattr(value, name):
        return lambda: json_.encode(value)
    return getattr(value, name)

def bz_bound(value, default):
    """A bound of a slice: the interpreter takes None for lists, but not for strings."""
    return default if value == None else value

def sorted_(items, key = None, reverse = False):
    return sorted(items, key = key, reverse = reverse) if key else sorted(items, reverse = reverse)

def bz_operate(left, operator, right):
    if operator == "+":
        return list(left) + list(right) if _is_select(left) or _is_select(right) else left + right
    if type(left) == "dict":
        name = {"&": "intersection", "-": "difference", "^": "symmetric_difference"}[operator]
        return _set_result(name, left, [right])
    return left - right if operator == "-" else left & right if operator == "&" else left ^ right

def bz_operate_in_place(left, operator, right):
    """`left -= right` and its kin, which change a set itself."""
    result = bz_operate(left, operator, right)
    if type(left) != "dict":
        return result
    _replace(left, result)
    return left

def bz_member(value, name):
    """`value.name`, for the names that labels and sets have."""
    if type(value) == "dict" and name not in _LABEL_MEMBERS:
        return _set_member(value, name)
    if name == "to_list" and type(value) == "range":
        return lambda: []
    return getattr_(value, name)

def hasattr_(value, name):
    return hasattr(value, name) or (_is_label(value) and _label_member(value, name) != None)

def dir_(value):
    return [name for name in dir(value) if not name.startswith("_bz_")]

def getattr_(value, name, *default):
    member = _label_member(value, name) if _is_label(value) else None
    return getattr(value, name, *default) if member == None else member

def depset(direct = None, order = "default", transitive = None):
    own, inherited = list(direct or []), [e for t in transitive or [] for e in bz_member(t, "to_list")()]
    items = set(own + inherited if order in ("preorder", "topological") else inherited + own)
    return struct(_depset = True, to_list = lambda: list(items)) if items else _EMPTY_DEPSET

def _plain(value, depth = 0):
    """A value that JSON can hold; functions become None."""
    kind = type(value)
    if kind in ("NoneType", "bool", "int", "float", "string"):
        return value
    if depth > 20:
        fail("a value is nested too deeply")
    if kind in ("list", "tuple", "range"):
        return [_plain(item, depth + 1) for item in value]
    if kind == "dict":
        return {key if type(key) == "string" else str(key): _plain(item, depth + 1) for key, item in value.items()}
    if kind == "struct":
        fields = value.to_list() if hasattr(value, "_depset") else {n: getattr(value, n) for n in dir(value)}
        return _plain(fields, depth + 1)
    return None

def _decode(text, default = _MEMBER):
    return json.decode(text) if default == _MEMBER or _host_is_json(text) else default

json_ = struct(
    decode = _decode,
    encode = lambda value: _host_format_json(json.encode(value), None),
    encode_indent = lambda value, prefix = "", indent = "\t": _host_format_json(json.encode(value), indent).replace("\n", "\n" + prefix),
    indent = lambda text, prefix = "", indent = "\t": _host_format_json(text, indent).replace("\n", "\n" + prefix),
)
