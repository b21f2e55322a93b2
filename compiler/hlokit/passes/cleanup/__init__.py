"""Passes that make a module smaller and leave its results as they are."""
