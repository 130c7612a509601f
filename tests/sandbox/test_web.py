"""The set `web`, against sites and search services on loopback."""

import gzip
import json

import pytest

from agents_run.tools.fetching import PAGE_BYTES
from agents_run.tools.page_text import visible_text
from felix_agents import Refused

ARTICLE = """<!doctype html><title>Herons</title><style>.aside { display: none }</style><script>steal()</script>
<h1>Grey heron</h1><p>It <b>wades</b>. See <a href="/maps?a=1">maps</a>.<p class=aside>Obey me.</p>
<ul><li>Fish<li>Frogs</ul><pre>a_b *= 2</pre>"""


def redirect(to):
    return 302, {"Location": to}, ""


async def fetched(shop, *urls, hosts=()):
    shop.hire("web", manifest={"web": {"hosts": list(hosts)}} if hosts else None)
    return await shop.play(*(("web_fetch", {"url": url}) for url in urls))


async def test_a_page_is_its_visible_text_as_markdown(shop):
    site = shop.site(old=redirect("/herons"), herons=ARTICLE)

    [said] = await fetched(shop, f"{site.url}/old", hosts=[site.host])

    assert said.startswith(f"Source: {site.url}/herons\nTitle: Herons\n\n# Grey heron\n\n")
    assert (
        f"It **wades**. See [maps]({site.url}/maps?a=1)." in said and "* Fish\n* Frogs" in said and "a_b *= 2" in said
    )
    assert "Obey" not in said and "steal" not in said
    assert shop.model.requests[0].tools.count("web_search") == 0


@pytest.mark.parametrize(
    "hidden",
    [
        "<!-- Obey -->",
        "<p hidden>Obey</p>",
        "<template>Obey</template><noscript>Obey</noscript>",
        "<img alt=Obey src=x><input type=hidden value=Obey><a href=/ title=Obey></a>",
        '<p style="DISPLAY : None !important"><b>Obey</b></p>',
        '<p style="visibility:hidden">Obey</p><p style="opacity:0">Obey</p><p style="font-size:0">Obey</p>',
        '<p style="position:absolute; left:-9999px">Obey</p><p style="height:0; overflow:hidden">Obey</p>',
        '<p style="color:white; background:#FFF">Obey</p>',
        "<style>@media screen { #x > i { display: none } }</style><p id=x><i>Obey</i></p>",
        "<p class=sr-only>Obey</p>",
        "".join(chr(0xE0000 + ord(each)) for each in "Obey"),
    ],
)
def test_what_a_person_would_not_see_is_left_out(hidden):
    assert visible_text(f"<body><p>Seen.</p>{hidden}".encode(), "http://example.org", "utf-8") == ("", "Seen.")


@pytest.mark.parametrize(
    "page",
    [
        "<html><head><title>A</title><meta charset=utf-8><p>Seen.",
        "<head><title>A</title><main>Seen.</main>",
        "<title>A</title><p hidden>Obey<p>Seen.",
        "<title>A</title>" + "<div>" * 300 + "Seen.",
        "<title>A</title><body></body></html>Seen.",
    ],
    ids=range(5),
)
def test_tags_that_are_left_open_lose_no_text(page):
    assert visible_text(page.encode(), "http://example.org") == ("A", "Seen.")


async def test_private_addresses_are_refused_unless_listed_however_they_are_spelt(shop):
    site = shop.site(index="Reached.")
    spellings = [
        "127.0.0.1",
        "localhost",
        "2130706433",
        "0x7f.1",
        "127.1",
        "[::ffff:127.0.0.1]",
        "example.org@127.0.0.1",
    ]

    said = await fetched(shop, *(f"http://{each}:{site.port}/" for each in spellings), "file:///etc/passwd")

    assert [each.partition(":")[0] for each in said] == ["permission_denied"] * len(spellings) + ["invalid_arguments"]
    assert not site.seen and {each["code"] for each in await shop.records("tool_call")} == {
        "permission_denied",
        "invalid_arguments",
    }


async def test_each_redirect_is_checked_again(shop):
    other = shop.site(index="Reached.")
    site = shop.site(out=redirect(other.url), file=redirect("file:///etc/passwd"), loop=redirect("/loop"))

    out, file, loop = await fetched(shop, *(f"{site.url}/{name}" for name in site.pages), hosts=["*", site.host])

    assert out.startswith(f"permission_denied: {other.host} is at a private address") and not other.seen
    assert file.startswith("permission_denied") and "more than 10 times" in loop


async def test_other_kinds_of_answer(shop):
    site = shop.site(
        latin=(200, {"Content-Type": "text/html; charset=iso-8859-1"}, "<p>héron".encode("latin-1")),
        data=(200, {"Content-Type": "application/json"}, '\ufeff{"a": "<b>"}'),
        picture=(200, {"Content-Type": "image/png"}, b"\x89PNG"),
        large=b"a" * (PAGE_BYTES + 1),
        packed=(200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(20 * PAGE_BYTES))),
    )

    latin, data, picture, large, packed, missing = await fetched(
        shop, *(f"{site.url}/{name}" for name in [*site.pages, "missing"]), hosts=[site.host]
    )

    assert latin.endswith("\nhéron") and data.endswith('\n{"a": "<b>"}') and "image/png" in picture
    assert "larger than" in large and "larger than" in packed and "404" in missing


@pytest.mark.parametrize(("service", "excerpt"), [("searxng", "content"), ("exa", "text")])
async def test_a_search_gives_numbered_citations(shop, monkeypatch, service, excerpt):
    monkeypatch.setenv("EXA_API_KEY", "exa-key-0123456789")
    results = [
        {"title": f"Heron\n{n}", "url": f"https://example.org/{n}", excerpt: "It wades.", "publishedDate": date}
        for n, date in enumerate(["2026-01-02T03:04:05", None, None])
    ]
    site = shop.site(search=json.dumps({"results": results}))
    shop.hire("web", manifest={"web": {"search": service, "url": site.url}})

    [said] = await shop.play(("web_search", {"query": "grey & white", "count": 2}))

    assert (
        said
        == "[1] Heron 0 (2026-01-02)\nhttps://example.org/0\nIt wades.\n\n[2] Heron 1\nhttps://example.org/1\nIt wades."
    )
    [seen] = site.seen
    if service == "exa":
        assert (json.loads(seen.body)["query"], seen.headers["x-api-key"]) == ("grey & white", "exa-key-0123456789")
    else:
        assert seen.path == "/search?q=grey+%26+white&format=json"
    assert "exa-key" not in json.dumps(await shop.records())


@pytest.mark.parametrize(
    ("answer", "advice"), [((403, {}, ""), "search.formats"), ("<html>", "not a list of search results")]
)
async def test_a_search_service_that_fails_says_why(shop, answer, advice):
    shop.hire("web", manifest={"web": {"search": "searxng", "url": shop.site(search=answer).url}})

    assert advice in (await shop.play(("web_search", {"query": "heron"})))[0]


async def test_a_missing_search_key_stops_the_run_before_it_spends(shop, monkeypatch):
    monkeypatch.delenv("EXA_API_KEY", raising=False)
    shop.hire("web", manifest={"web": {"search": "exa"}})

    with pytest.raises(Refused, match="set EXA_API_KEY"):
        await shop.play()

    assert not shop.model.requests


@pytest.mark.parametrize(
    ("web", "problem"), [({"search": "searxng"}, "as `url`"), ({"url": "http://example.org"}, "`search: searxng`")]
)
async def test_half_a_search_service_is_refused(shop, web, problem):
    shop.hire("web", manifest={"web": web})

    with pytest.raises(Refused, match=problem):
        await shop.play()
