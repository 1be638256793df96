"""The base of every error that is meant for the user. It is here because every package imports `targets`."""


class SlicewrightError(Exception):
    """A problem that the user can fix. The message names the cause and the fix."""
