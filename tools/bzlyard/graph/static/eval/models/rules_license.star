"""rules_license."""

_license = modelled_rule("_license", labels = ["license_kinds", "license_text"])

def license(name, license_text = "LICENSE", **kwargs):
    _license(name = name, license_text = license_text, applicable_licenses = [], **kwargs)
