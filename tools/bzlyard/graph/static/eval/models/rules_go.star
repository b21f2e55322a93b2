"""rules_go."""

go_binary = modelled_rule("go_binary", labels = ["embed", "embedsrcs", "cdeps"])
go_library = modelled_rule("go_library", labels = ["embed", "embedsrcs", "cdeps"])
go_test = modelled_rule("go_test", labels = ["embed", "embedsrcs", "cdeps"])
