"""The languages of the lint: one module each, which defines a `LANGUAGE`.

`interface.Language` tells what is asked of a language in each phase. `registry` lists them.
"""
