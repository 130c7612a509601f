"""What the parts of a manifest are built from."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict


def _check_variable(name: str) -> str:
    # The message leaves the value out, since it may well be the key itself.
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("give the name of an environment variable, such as MY_KEY, and never its value")
    return name


def _check_url(url: str) -> str:
    if not re.match(r"https?://[^/@\s]+(/|$)", url, re.IGNORECASE):
        raise ValueError("give an http:// or https:// address with no user or password, since it goes on the log")
    return url


Variable = Annotated[str, AfterValidator(_check_variable)]
Url = Annotated[str, AfterValidator(_check_url)]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)
