"""The one error that means "the request is at fault, not the program"."""


class InputError(ValueError):
    """A file or a setting cannot be used. The message is one line that names the cause."""
