"""The one error that is the user's to fix."""


class UserError(Exception):
    """Shown as one message, without a traceback, with exit status 2. It says what is wrong and what to do."""
