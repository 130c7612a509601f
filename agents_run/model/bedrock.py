"""A botocore client that writes, signs and parses in its thread, while the metered client does the sending."""

from collections.abc import Iterator
from typing import Any

import httpx2
from botocore import UNSIGNED
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.exceptions import BotoCoreError, NoCredentialsError
from botocore.session import Session

from agents_run.manifest.providers import from_environment
from agents_run.model.wire import EXCHANGE, MeteredClient
from felix_broker.core.errors import Refused

_NAME_CREDENTIALS = (
    *("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
)
_SIGN_IN_FIELDS = ("aws_access_key_id", "credential_", "login_", "role_arn", "sso_")


def has_credentials() -> bool:
    named = any(map(from_environment, _NAME_CREDENTIALS))
    return named or _may_ask_the_instance() or any(name.startswith(_SIGN_IN_FIELDS) for name in _profile())


def missing_variables(*, signs: bool) -> list[str]:
    half = signs and from_environment("AWS_ACCESS_KEY_ID") and not from_environment("AWS_SECRET_ACCESS_KEY")
    return ["AWS_SECRET_ACCESS_KEY"] * bool(half) + ["AWS_REGION"] * (not _region())


def _region() -> str:
    return from_environment("AWS_REGION") or from_environment("AWS_DEFAULT_REGION") or _profile().get("region", "")


def _profile() -> dict[str, str]:
    try:
        return dict(Session().get_scoped_config())
    except BotoCoreError:
        return {}


def _may_ask_the_instance() -> bool:
    return from_environment("AWS_EC2_METADATA_DISABLED").lower() == "false"


def metered_client(http: MeteredClient, url: str | None, key: str | None) -> Any:
    """Without a `key`, requests are signed with the credentials that botocore finds. That may block."""
    config = Config(
        signature_version=UNSIGNED if key else "v4",
        retries={"mode": "standard", "total_max_attempts": 1},
        # The mode `auto` asks the instance for its region.
        defaults_mode="legacy",
    )
    session = Session()
    try:
        if not _may_ask_the_instance():
            session.get_component("credential_provider").remove("iam-role")
        if not key and session.get_credentials() is None:
            raise NoCredentialsError
        client = session.create_client("bedrock-runtime", _region() or None, endpoint_url=url, config=config)
    except BotoCoreError as error:
        raise Refused("invalid", f"Bedrock cannot be called: {error}. Check the AWS_ variables and profile.") from None

    def admit(request: Any, **_: Any) -> None:
        exchange = EXCHANGE.get()
        unsigned = httpx2.Request(request.method, request.url, content=request.body)
        request.data, request.context["delivery"] = exchange.from_thread(exchange.admit, unsigned)

    def send(request: Any, **_: Any) -> Any:
        headers = dict(request.headers) | ({"Authorization": f"Bearer {key}"} if key else {})
        signed = http.build_request(request.method, request.url, headers=headers, content=request.body)
        response = EXCHANGE.get().from_thread(http.deliver, signed, request.context["delivery"])
        return AWSResponse(request.url, response.status_code, response.headers, _Body(response))

    # Before it is signed, since a signature would not outlast a long wait for room in the budget.
    client.meta.events.register_first("request-created.bedrock-runtime", admit)
    client.meta.events.register("before-send.bedrock-runtime", send)
    return client


class _Body:
    """As much of urllib3's response as botocore uses."""

    def __init__(self, response: httpx2.Response) -> None:
        self._chunks, self._exchange = response.aiter_bytes(), EXCHANGE.get()

    def stream(self) -> Iterator[bytes]:
        while (chunk := self._exchange.from_thread(anext, self._chunks, None)) is not None:
            yield chunk

    def close(self) -> None:
        """The exchange closes the response."""
