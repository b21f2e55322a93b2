"""What is GitHub's own.

`repository` finds the repository behind a remote, `client` makes the REST requests, and `pulls`
opens pull requests and reads their checks. `markdown` keeps a checkout's text harmless in them.
"""
