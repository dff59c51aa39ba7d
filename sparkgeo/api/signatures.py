"""What the public functions share: a clear error for an unknown option, and one signature."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from sparkgeo.errors import InputError, suggest

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    known = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        for name in kwargs.keys() - known:
            raise InputError(
                f"sg.{function.__name__} has no option {name!r}. {suggest(name, known)}"
            )
        return function(*args, **kwargs)

    return call


def called_like(
    model: Callable[Arguments, Any],
) -> Callable[[Callable[[dict[str, Any]], Result]], Callable[Arguments, Result]]:
    """Give a function the model's signature. Its body gets the arguments by name."""
    signature = inspect.signature(model)

    def decorate(body: Callable[[dict[str, Any]], Result]) -> Callable[Arguments, Result]:
        @functools.wraps(body)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            return body(bound.arguments)

        result = inspect.signature(body).return_annotation
        vars(call)["__signature__"] = signature.replace(return_annotation=result)
        return checked(call)

    return decorate
