from felix_broker.client import texts
from felix_broker.client.texts import ArtifactCache


async def test_the_cache_keeps_what_was_read_last_within_its_room(run, monkeypatch):
    fetched, download = [], texts.download

    async def noting(channel, ref):
        fetched.append(data := await download(channel, ref))
        return data

    monkeypatch.setattr(texts, "download", noting)
    refs = {text: await run.operator.artifact_put(text) for text in ("a", "b", "c", "too long")}
    cache = ArtifactCache(room_bytes=2)

    for text in ("a", "b", "a", "c", "a", "b", "too long", "too long"):
        assert await cache.download(run.operator._channel, refs[text]) == text.encode()

    assert fetched == [b"a", b"b", b"c", b"b", b"too long", b"too long"]
