"""The Python API of train-ser, ser-eval and ser-export.

Each parameter mirrors the command-line option of the same name, which is how error messages
spell it. Progress and notices go to standard error.
"""
