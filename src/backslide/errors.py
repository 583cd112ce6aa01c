"""The error that users can mend."""


class InputError(ValueError):
    """Bad input or usage. The message says where, what, and how to fix it; the CLI exits 2."""
