"""The driver, its Python API, and its result files and reports."""
