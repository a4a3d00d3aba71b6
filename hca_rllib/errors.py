"""The error that users can fix themselves."""


class UserError(ValueError):
    """Bad input. The message names the cause and the fix, and is shown without a traceback."""


def describe_error(error: BaseException) -> str:
    cause = getattr(error, "cause", None) or error  # Ray wraps an actor's error
    return str(cause) if isinstance(cause, UserError) else f"{type(cause).__name__}: {cause}"
