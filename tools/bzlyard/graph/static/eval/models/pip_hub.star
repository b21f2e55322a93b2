"""The requirements.bzl that rules_python writes for a lock file."""

_HUB = Label("//:all")[2:].partition("//")[0]

def requirement(name):
    return "@%s//%s:pkg" % (_HUB, name.lower().replace("-", "_").replace(".", "_"))
