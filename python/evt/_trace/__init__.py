"""Epilogues that are written in Python: traced into a graph, which becomes a tree in Rust.

Each module uses only those before it: `graph`, `values`, `operands`, `elementwise`, `structured`,
`parameters`, `rust`, `program`, `decorator`.
"""
