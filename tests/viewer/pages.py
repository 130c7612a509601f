"""What the tests of the page do again and again."""

import struct
import zlib

from playwright.async_api import expect

from agents_tool.viewing import viewer_url

LAPTOP = {"width": 1280, "height": 800}
PHONE = {"width": 390, "height": 844}

# Notes what each canvas was last given to draw: its texts, and the tips of its arrows.
_SPY = """{
  const context = CanvasRenderingContext2D.prototype;
  const note = (name, see) => {
    const original = context[name];
    context[name] = function (...given) {
      see.call(this, this.canvas.drawn ??= { texts: [], tips: [], points: [] }, ...given);
      return original.apply(this, given);
    };
  };
  note("clearRect", (drawn) => Object.assign(drawn, { texts: [], tips: [] }));
  note("drawImage", (drawn, image) => drawn.texts.push(...(image.drawn?.texts ?? [])));
  note("fillText", function (drawn, text, x, y) { drawn.texts.push({ text, x, y, strength: this.globalAlpha }); });
  note("beginPath", (drawn) => { drawn.points = []; });
  note("lineTo", (drawn, x, y) => drawn.points.push({ x, y }));
  note("fill", function ({ points: [tip, ...barbs], tips }) {
    const isBarb = ({ x, y }) => Math.abs(Math.hypot(x - tip.x, y - tip.y) - 7) < 0.01;
    if (barbs.length === 2 && barbs.every(isBarb)) tips.push({ ...tip, strength: this.globalAlpha });
  });
}"""
_DRAWN = """async (id) => {
  for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
  return document.getElementById(id).drawn;
}"""


async def shows(page, offset):
    await expect(page.locator("html")).to_have_attribute("data-offset", str(offset))


async def catches_up(page, run):
    await shows(page, (await run.records())[-1]["offset"])


async def go_to(page, text):
    await page.get_by_label("Go to an offset or a time").fill(str(text))
    await page.keyboard.press("Enter")


async def open_tab(page, name):
    await page.get_by_role("tab", name=name).click()
    return page.get_by_role("tabpanel", name=name)


async def operator_url(run):
    return viewer_url(await run.admin.operator_token(run.name))


def admin_url(stack):
    return viewer_url(stack.home.admin_token("default"))


async def watched(page_for, url, **options):
    """A page whose canvases `drawn` can read."""
    page = await page_for("about:blank", **{"viewport": LAPTOP} | options)
    await page.add_init_script(_SPY)
    await page.goto(url)
    await expect(page.locator("#run")).to_be_visible()
    return page


async def drawn(page, canvas="stage"):
    return await page.evaluate(_DRAWN, canvas)


async def words_on(page, canvas="stage"):
    return [each["text"] for each in (await drawn(page, canvas))["texts"]]


async def runtime_of(run, name, role="worker"):
    """An agent's two clients."""
    added = await run.operator.agent_add(name, role)
    return await run.connect(added["token"]), await run.connect(added["runtime_token"])


def png(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join(b"\0" + bytes(255 * (x + y) // (width + height) for x in range(width)) for y in range(height))
    header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
