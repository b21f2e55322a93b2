"""Passes that rewrite an operation into the form that a back end runs."""
