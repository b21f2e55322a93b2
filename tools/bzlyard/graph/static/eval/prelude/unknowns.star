"""Values from absent repositories, and operations that may meet them. See ../guards.py.

An unknown value is a function, because most are called. With a `name` it is taken for a rule.
"""

def bz_tainted(reasons, value):
    """Records that a value came from stand-ins."""
    _host_record_use(reasons, call_stack())
    return value

def bz_stand_in_function(reason, result, kind = ""):
    """A function of an absent repository. `result` is what the code around its call expects."""

    def stand_in(*args, **kwargs):
        if "_bz_describe" in kwargs:
            return reason
        given = kwargs | ({"@args": args} if args else {})
        _host_stand_in(reason, kind, json.encode(_plain(given)), call_stack())
        if result != None and result != _UNKNOWN_RESULT:
            return result

        # Most such functions choose among lists, as `if_cuda` does. Keeping all loses no edge.
        lists = [value for value in list(args) + kwargs.values() if type(value) == "list"]
        if result == _UNKNOWN_RESULT and not lists:
            return bz_stand_in_function(reason, _UNKNOWN_RESULT)
        return [item for value in lists for item in value]

    return stand_in

_UNKNOWN_RESULT = "\0unknown"

def bz_unknown(reason):
    return bz_stand_in_function(reason, _UNKNOWN_RESULT)

def _is_unknown(value):
    return type(value) == "function" and str(value) == "<prelude>.stand_in"

def _named_unknown(value, name):
    """A rule that an absent function made has the name of the global that holds it."""
    reason = value(_bz_describe = True)
    return value if reason.endswith(("%" + name, "." + name)) else bz_unknown(reason + "." + name)

def _known_part(value, depth = 0):
    """A value without the unknown items of its lists and dicts."""
    if depth > 20 or type(value) not in ("list", "tuple", "dict"):
        return value
    if type(value) == "dict":
        return {k: _known_part(v, depth + 1) for k, v in value.items() if type(k) != "function" and type(v) != "function"}
    return [_known_part(item, depth + 1) for item in value if type(item) != "function"]

def _holds_unknown(value):
    """Looks into short lists and dicts only, since every guarded operation asks."""
    if type(value) in ("list", "tuple", "dict") and len(value) < 100:
        return any([_is_unknown(item) for item in (value.values() if type(value) == "dict" else value)])
    return _is_unknown(value)

def _attempt(site, operation, args):
    """Opens an attempt. Returns the unknown symbols behind its earlier failure, if it had one."""
    if type(operation) != "function":
        return _host_enter("a call of " + type(operation))
    if any([_holds_unknown(value) for value in args]):
        site = site.partition("|")[2]  # One failure then speaks for the whole file.
    types = [type(value) for value in args]

    # A function of many arguments would otherwise fail once for each order of their types.
    return _host_enter(" ".join([site, str(operation)] + (types if len(types) < 4 else sorted(set(types)))))

def bz_try(_bz_site, _bz_operation, *args, **kwargs):
    """Gives `_bz_operation(*args, **kwargs)`, or a substitute where that has failed before."""
    is_member = _bz_site.rpartition(" ")[2].startswith(("_0.", "_0["))
    if is_member and _is_unknown(args[0]):
        reasons = [args[0](_bz_describe = True)]
    else:
        reasons = _attempt(_bz_site, _bz_operation, list(args) + kwargs.values())
    if reasons == None:
        value = _bz_operation(*args, **kwargs)
        _host_leave()
        return value
    _host_record_use(reasons, call_stack())
    name = _bz_site.rpartition(" ")[2]
    if "name" in kwargs:
        number = _rule_number(_bz_operation)
        if number != None and _host_enter(_bz_site + " without unknown values") == None:
            _bz_operation(**_known_part(kwargs))
            _host_leave()
            return None
        reason = reasons[0] + "." + name if number == None else reasons[0]
        return bz_stand_in_function(reason, _UNKNOWN_RESULT, "" if number == None else _host_rule_kind(number))(*args, **kwargs)
    texts = [value for value in args if type(value) == "string" and not _is_select(value)]
    if _bz_site.endswith((" _0 + _1", " _0 % _1", " _bz_add")) and texts and "list" not in [type(value) for value in args]:
        return "".join([value if type(value) == "string" else "0" for value in args])
    if _bz_site.endswith((" _0 | _1", " _bz_or")) and "dict" in [type(value) for value in args]:
        return {k: v for value in args if type(value) == "dict" for k, v in value.items()}
    if name.startswith("_0."):
        return bz_unknown(reasons[0] + name[2:])
    operands = [list(value) if type(value) == "tuple" else value for value in args]
    return bz_unknown(reasons[0])(*operands, **kwargs)

def bz_try_else(otherwise, site, check, value):
    """Gives `check(value)`, or `otherwise` with an unknown value for each None in it."""
    reasons = [value(_bz_describe = True)] if _is_unknown(value) else _attempt(site, check, [value])
    if reasons == None:
        value = check(value)
        _host_leave()
        return value
    _host_record_use(reasons, call_stack())
    return _filled(otherwise, bz_unknown(reasons[0]))

def _filled(shape, unknown):
    if type(shape) == "tuple":
        return tuple([_filled(item, unknown) for item in shape])
    return unknown if shape == None else shape

def bz_iterable(value):
    for _ in value:
        break
    return value

def bz_keywords(value):
    return dict(**value)

def bz_store(container, key, value):
    container[key] = value
