"""A reply's text as it arrives, masked as the whole will be. Only what may be the start of a secret is held back."""

import re
import string
from collections.abc import AsyncIterable, Callable

from pydantic_ai.messages import ModelResponseStreamEvent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta

from agents_run.surrogates import mended
from agents_run.tools.secrets import Masker

_IN_A_WORD = string.ascii_letters + string.digits + string.punctuation
_CONTEXT_CHARS = 16


async def pass_text(
    masker: Masker, emit: Callable[[str], None], stream: AsyncIterable[ModelResponseStreamEvent]
) -> None:
    text = MaskedStream(masker, emit)
    async for event in stream:
        match event:
            case PartStartEvent(part=TextPart(content=more)) | PartDeltaEvent(delta=TextPartDelta(content_delta=more)):
                text.add(more)
    text.end()


class MaskedStream:
    def __init__(self, masker: Masker, emit: Callable[[str], None]) -> None:
        self._mask, self._emit = masker.mask, emit
        self._of_words, self._of_passages = masker.openings()
        beginnings = {each[:end] for each in self._of_words | self._of_passages for end in range(1, len(each))}
        self._undecided = re.compile(rf"((?<![\w-])({'|'.join(map(re.escape, sorted(beginnings)))})|[\ud800-\udbff])\Z")
        self._sent, self._held = "", ""
        """The last of what has gone out, in which a secret may have begun, and what has not gone out."""
        self._to_the_end = False

    def add(self, more: str) -> None:
        self._held += more
        text = self._sent + self._held
        self._to_the_end = self._to_the_end or any(map(text.__contains__, self._of_passages))
        if not self._to_the_end:
            word = len(text.rstrip(_IN_A_WORD))
            undecided = self._undecided.search(text, max(len(text) - _CONTEXT_CHARS, 0))
            end = undecided.start() if undecided else len(text)
            self._send(text, min(end, word) if any(map(text[word:].__contains__, self._of_words)) else end)

    def end(self) -> None:
        self._send(text := self._sent + self._held, len(text))

    def _send(self, text: str, end: int) -> None:
        if end > len(self._sent):
            masked = mended(self._mask(text[:end]))
            self._emit(masked[len(self._sent) :])
            self._sent, self._held = masked[-_CONTEXT_CHARS:], text[end:]
