"""The hosts in `network`, and no others."""

import io
import json
import shutil
import ssl
import tarfile
import zipfile
from ipaddress import ip_address

import pytest

from agents_run.manifest.network import Hosts, canonical, parse_rule
from felix_broker.local.certificates import Authority
from felix_broker.local.home import Home
from tests.sandbox.conftest import git, repository
from tests.support.site import Site


@pytest.mark.parametrize(
    ("rule", "host", "port", "listed"),
    [
        ("example.org", "example.org", 443, True),
        (" Example.ORG. ", "EXAMPLE.org.", 80, True),
        ("example.org", "www.example.org", 443, False),
        ("example.org", "example.org.example.net", 443, False),
        ("*.example.org", "a.b.example.org", 443, True),
        ("*.example.org", "example.org", 443, False),
        ("*.example.org", "badexample.org", 443, False),
        ("example.org:8443", "example.org", 8443, True),
        ("example.org:8443", "example.org", 443, False),
        ("bücher.example", "xn--bcher-kva.example", 443, True),
        ("*", "example.org", 22, True),
        ("[::1]:80", "0:0:0:0:0:0:0:1", 80, True),
        ("127.0.0.1", "::ffff:127.0.0.1", 80, True),
    ],
)
def test_what_a_rule_lists(rule, host, port, listed):
    assert Hosts([rule]).lists(canonical(host), port) is listed


@pytest.mark.parametrize(
    "text",
    ["", "https://example.org", "10.0.0.0/8", "me@example.org", "a b", "*example.org", "a.*.org", "a:0", "a:65536"],
)
def test_what_is_no_rule(text):
    with pytest.raises(ValueError, match=r"host|port"):
        parse_rule(text)


@pytest.mark.parametrize(
    "text",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.0.1", "100.64.0.1", "224.0.0.1"),
        *("::1", "::", "fe80::1", "fd00::1", "fec0::1", "64:ff9b::10.0.0.1", "2002:a00:1::", "::10.0.0.1"),
    ],
)
def test_a_private_address_is_admitted_only_if_it_is_listed_as_that_address(text):
    assert not Hosts(["*", "example.org"]).admits(ip_address(text), 80)
    assert Hosts([text]).admits(ip_address(text), 80)


async def test_a_host_that_is_not_listed_is_refused_with_the_reason_and_logged_once(shop):
    plain, tunnel = await shop.bash(
        "curl -s http://unlisted.invalid/", "for n in 1 2; do curl -sS https://unlisted.invalid/; done"
    )

    assert "unlisted.invalid:80 is not among the hosts that this agent may reach" in plain and "403" in tunnel
    assert [each["resource"] for each in await shop.records("refused")] == [
        "unlisted.invalid:80",
        "unlisted.invalid:443",
    ]


@pytest.mark.parametrize("rule", ["localhost", "*"])
async def test_a_listed_name_that_leads_to_a_private_address_is_refused(shop, rule):
    site = shop.site(index="Reached.")

    [said] = await shop.bash(f"curl -s --noproxy '' http://localhost:{site.port}", sandbox={"network": [rule]})

    assert f"is at a private address, which is refused unless it is listed as {site.host}" in said and not site.seen


async def test_each_request_on_a_connection_is_checked_and_the_host_header_cannot_be_forged(shop):
    listed, other = shop.site(index=lambda seen: f"Got {len(seen.body)}."), shop.site(index="Reached.")
    post = f"head -c 3000000 /dev/zero | curl -s --noproxy '' -H 'Host: other.invalid' --data-binary @- {listed.url}"

    [said] = await shop.bash(f"{post} {other.url}", sandbox={"network": [listed.host]})

    assert "Got 3000000." in said and listed.seen[0].headers["host"] == listed.host and not other.seen


async def test_tls_passes_through_untouched(shop, tmp_path_factory):
    Authority(Home(keys := tmp_path_factory.mktemp("keys"))).issue(["127.0.0.1"]).save(keys)
    shutil.copy(keys / "ca.pem", shop.project)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(keys / "cert.pem", keys / "key.pem")
    with Site({"index": "Sealed."}, context) as site:
        [said] = await shop.bash(f"curl -sv --cacert ca.pem {site.url}", sandbox={"network": ["127.0.0.1"]})

    assert "CONNECT" in said and "Sealed." in said


# Listed without a port, loopback is reached through the proxy alone, as a registry is.
BY_PROXY = {"network": ["127.0.0.1"]}


async def test_pip_installs_from_a_listed_index(shop):
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as files:
        files.writestr("heron.py", "print('A heron.')")
        files.writestr("heron-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: heron\nVersion: 1\n")
        files.writestr("heron-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        files.writestr("heron-1.dist-info/RECORD", "")
    name = "heron-1-py3-none-any.whl"
    site = shop.site(**{"heron/": f'<a href="/{name}">{name}</a>', name: (200, {}, wheel.getvalue())})
    install = f"PIP_CONFIG_FILE=/dev/null python -m pip install -q --disable-pip-version-check -i {site.url} -t . heron"

    [said] = await shop.bash(f"{install} && python -m heron", sandbox=BY_PROXY)

    assert "A heron." in said


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
async def test_npm_installs_from_a_listed_registry(shop):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as files:
        for name, data in {
            "package.json": b'{"name":"heron","version":"1.0.0"}',
            "index.js": b"console.log('A heron.')",
        }.items():
            (member := tarfile.TarInfo(f"package/{name}")).size = len(data)
            files.addfile(member, io.BytesIO(data))
    site = shop.site(**{"heron.tgz": (200, {}, packed.getvalue())})
    version = {"name": "heron", "version": "1.0.0", "dist": {"tarball": f"{site.url}/heron.tgz"}}
    site.pages["heron"] = json.dumps(
        {"name": "heron", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    )
    install = f"npm install --prefix . --no-audit --no-update-notifier --registry {site.url} heron"

    [said] = await shop.bash(f"{install} && node -r heron -e ''", sandbox=BY_PROXY)

    assert "A heron." in said


async def test_git_clones_from_a_listed_host(shop):
    (origin := shop.folder / "origin").mkdir()
    repository(origin, notes="A heron.")
    git(origin, "update-server-info")
    files = filter(lambda each: each.is_file(), (origin / ".git").rglob("*"))
    site = shop.site(**{str(each.relative_to(origin / ".git")): (200, {}, each.read_bytes()) for each in files})

    [said] = await shop.bash(f"git clone -q {site.url} copy && cat copy/notes", sandbox=BY_PROXY)

    assert "A heron." in said
