"""Passes that change the entry's parameters or results."""
