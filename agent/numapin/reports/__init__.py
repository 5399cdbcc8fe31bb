"""Typed results as JSON, text and HTML. The JSON keys are a promise: add, never change."""
