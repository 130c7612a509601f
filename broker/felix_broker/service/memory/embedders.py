"""What turns texts into vectors: a model on this machine, or an OpenAI-compatible endpoint, which costs money."""

import math
from collections.abc import Sequence
from decimal import Decimal
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Protocol

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from felix_broker.core.errors import Refused
from felix_broker.service.memory.children import Child, IndexFault

if TYPE_CHECKING:
    import httpx2

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

_CALL_S = 20
_ADVICE = dict.fromkeys((401, 403), " Check FELIX_EMBEDDINGS_KEY.")
_ADVICE[404] = " Check the model's name, and FELIX_EMBEDDINGS_URL, which usually ends in /v1."


class EmbeddingFailed(Exception):
    def __init__(self, message: str, *, is_free: bool = False, is_the_texts_fault: bool = False) -> None:
        super().__init__(message)
        self.is_free, self.is_the_texts_fault = is_free, is_the_texts_fault


class Embedder(Protocol):
    name: str
    """An index whose vectors are of another is given new ones."""

    async def embed(self, texts: Sequence[str]) -> tuple[list[list[float]], int | None]:
        """With the tokens that it counted, if it did. Raises `EmbeddingFailed`."""

    async def close(self) -> None: ...


class LocalModel:
    def __init__(self, model: str) -> None:
        """`model` is a folder, or a repository on Hugging Face."""
        if not all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
            raise Refused("invalid", "A local model needs its extra. Run `pip install 'felix-agents[embeddings]'`.")
        self.name = f"local:{model}"
        self._child = Child("felix_broker.index.local_model", model)

    async def embed(self, texts: Sequence[str]) -> tuple[list[list[float]], None]:
        try:
            return await self._child.ask(*texts), None
        except IndexFault as fault:
            raise EmbeddingFailed(str(fault)) from None

    async def close(self) -> None:
        await self._child.close()


class _Vector(BaseModel):
    index: int = 0
    embedding: Annotated[list[FiniteFloat], Field(min_length=1)]


class _Usage(BaseModel):
    total_tokens: Annotated[int, Field(ge=0, lt=2**32)] = 0


class _Reply(BaseModel):
    data: list[_Vector]
    usage: _Usage | None = None


class Endpoint:
    def __init__(self, model: str, url: str, key: str | None, price: Decimal | None, daily_tokens: int) -> None:
        """`price` is dollars for a million tokens. `daily_tokens` is for each tenant."""
        self.name, self.daily_tokens = f"openai:{model} at {url}", daily_tokens
        self.model, self._url, self._key, self._price = model, url.rstrip("/"), key, price
        self._client: httpx2.AsyncClient | None = None

    def cost_microusd(self, tokens: int) -> int | None:
        return None if self._price is None else math.ceil(tokens * self._price)

    async def embed(self, texts: Sequence[str]) -> tuple[list[list[float]], int | None]:
        import httpx2

        self._client = self._client or httpx2.AsyncClient(timeout=_CALL_S)
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        body = {"model": self.model, "input": texts, "encoding_format": "float"}
        try:
            response = await self._client.post(f"{self._url}/embeddings", json=body, headers=headers)
        except httpx2.HTTPError as error:
            never_sent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
            raise EmbeddingFailed(f"It did not answer ({type(error).__name__}).", is_free=never_sent) from None
        if not response.is_success:
            # Its own words are left out: they may quote an item, or the key.
            status = response.status_code
            message = f"It answered {status}.{_ADVICE.get(status, '')}"
            raise EmbeddingFailed(message, is_free=True, is_the_texts_fault=status in (400, 413, 422))
        try:
            reply = _Reply.model_validate_json(response.content)
        except ValidationError:
            raise EmbeddingFailed("Its answer is not a list of embeddings.") from None
        if len(reply.data) != len(texts):
            raise EmbeddingFailed(f"It gave {len(reply.data)} embeddings for {len(texts)} texts.")
        vectors = [each.embedding for each in sorted(reply.data, key=lambda each: each.index)]
        return vectors, (reply.usage and reply.usage.total_tokens) or None

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()
