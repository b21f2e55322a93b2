"""Finds the functions and declarations of a source file. Start at `outline.py`."""
