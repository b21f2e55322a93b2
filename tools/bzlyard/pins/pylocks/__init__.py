"""Python requirement files: their pins, newer versions, and the edits that move a package."""
