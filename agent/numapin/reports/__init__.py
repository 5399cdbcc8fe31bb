"""Typed results as JSON, as text and as HTML."""
