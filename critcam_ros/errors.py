"""The exception for invalid user input."""


class InputError(ValueError):
    """Invalid input. The message is one line that names the cause."""
