"""One file by URL: `http_file`, `http_jar` and the like. It is an archive that is not unpacked."""

from bzlyard.pins.kinds import archive

_RULES = ("http_file", "http_jar", "java_import_external", "jvm_import_external")

KIND = archive.KIND._replace(
    name="file",
    read=lambda declared: archive.KIND.read(declared) if declared.kind in _RULES else None,
    fetch=None,
)
