"""with_cfg.bzl, whose builder wraps a rule in one that changes settings."""

def with_cfg(kind, **_rest):
    def wrapper(name, tags = None, visibility = None, **kwargs):
        # The real wrapper is a second target that forwards to this one, under a transition.
        _bz_tainted([Label("//:with_cfg.bzl")[1:] + "%with_cfg"], None)
        kind(name = name, tags = tags, visibility = visibility, **kwargs)

    def builder():
        def step(*_args, **_kwargs):
            return builder()

        return struct(
            build = lambda: (wrapper, modelled_rule("with_cfg_frontend", labels = ["exports"])),
            clone = step,
            extend = step,
            reset_on_attrs = step,
            resettable = step,
            set = step,
        )

    return builder()
