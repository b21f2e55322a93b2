"""Python requirement files: their pins, newer versions, and the edits that move a package.

`checkout` finds the files and `pins` lists their pins. `versions` asks the index through `uv`.
`move.move` starts an edit: `resolution` finds what else must change, and `edits` writes the text.
"""
