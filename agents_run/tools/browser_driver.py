"""Drives Chromium through Playwright, inside the browser's own sandbox. A line of JSON in, a line of JSON out."""

import base64
import json
import os
import re
import sys
from contextlib import suppress
from typing import Any

from playwright.sync_api import BrowserContext, Dialog, Error, Locator, Page, sync_playwright

_FIND_MS = 5_000
_SETTLE_MS = 2_000
_DIALOGS = 5
_TEXT_CHARS = 1_000_000
_TALLEST_PIXELS = 4_000
_WIDTH, _HEIGHT = 1_280, 800
_NO_CALLS_HOME = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
_NO_CALLS_HOME += ["--autofill-server-url=data:,"]
"""Only pages get the proxy. Chromium's own requests would be logged as the agent's, or tell Google of its forms."""


class _Driver:
    def __init__(self, context: BrowserContext) -> None:
        self._context = context
        self._accepting, self._dialogs = False, list[str]()
        context.on("dialog", self._answer)

    @property
    def _page(self) -> Page:
        """The newest, as a person would be looking at the tab that a link has opened."""
        return self._context.pages[-1] if self._context.pages else self._context.new_page()

    def goto(self, url: str) -> dict[str, Any]:
        response = self._page.goto(url, wait_until="domcontentloaded")
        return self._settled() | {"status": response.status if response else None}

    def read(self) -> dict[str, Any]:
        page = self._page
        outline, dialogs, self._dialogs = page.aria_snapshot(mode="ai")[:_TEXT_CHARS], self._dialogs, []
        return {"url": page.url, "title": page.title(), "text": "\n".join([*dialogs, outline])}

    def click(self, target: str, confirm: bool) -> dict[str, Any]:
        self._accepting = confirm
        try:
            self._find(target).click(timeout=_FIND_MS)
            return self._settled()
        finally:
            self._accepting = False

    def type(self, target: str, text: str, submit: bool) -> dict[str, Any]:
        field = self._find(target)
        if field.evaluate("element => element.tagName", timeout=_FIND_MS) == "SELECT":
            field.select_option(text, timeout=_FIND_MS)
        else:
            field.fill(text, timeout=_FIND_MS)
        if submit:
            field.press("Enter", timeout=_FIND_MS)
        return self._settled()

    def screenshot(self, full_page: bool) -> dict[str, Any]:
        clip: Any = {"x": 0, "y": 0, "width": _WIDTH, "height": _TALLEST_PIXELS if full_page else _HEIGHT}
        picture = self._page.screenshot(full_page=full_page, clip=clip, type="jpeg", quality=80)
        return {"url": self._page.url, "image": base64.b64encode(picture).decode()}

    def _answer(self, dialog: Dialog) -> None:
        accepted = self._accepting or dialog.type in ("alert", "beforeunload")
        outcome = "was accepted" if accepted else "was cancelled. To accept it, click again with confirm"
        self._dialogs = [*self._dialogs, f"[A dialog said {dialog.message[:500]!r}, and {outcome}.]"][-_DIALOGS:]
        with suppress(Error):
            (dialog.accept if accepted else dialog.dismiss)()

    def _settled(self) -> dict[str, Any]:
        with suppress(Error):
            self._page.wait_for_timeout(100)
            self._page.wait_for_load_state("networkidle", timeout=_SETTLE_MS)
        return self.read()

    def _find(self, target: str) -> Locator:
        page = self._page
        if ref := re.fullmatch(r"\[?(?:ref=)?((?:f\d+)?e\d+)]?", target.strip()):
            ways = [page.locator(f"aria-ref={ref[1]}")]
        else:
            ways = [
                page.get_by_role("button", name=target, exact=True),
                page.get_by_role("link", name=target, exact=True),
            ]
            ways += [page.get_by_label(target), page.get_by_placeholder(target), page.locator(f"css={target}")]
            ways = [way.filter(visible=True) for way in [*ways, page.get_by_text(target)]]
        for way in ways:
            with suppress(Error):
                if way.count():
                    return way.first
        raise Error(f"The page has no {target!r}. Read it again, and give an element's ref, such as e7.")


def _main(program: str) -> None:
    with sync_playwright() as playwright:
        proxy: Any = {"server": os.environ["FELIX_BROWSER_PROXY"], "bypass": "<-loopback>"}
        browser = playwright.chromium.launch(executable_path=program or None, args=_NO_CALLS_HOME)
        context = browser.new_context(
            viewport={"width": _WIDTH, "height": _HEIGHT}, accept_downloads=False, proxy=proxy
        )
        driver = _Driver(context)
        for line in sys.stdin:
            action, arguments = json.loads(line)
            try:
                answer = getattr(driver, action)(**arguments)
            except Error as error:
                answer = {"error": error.message.partition("\nCall log:")[0]}
            print(json.dumps(answer), flush=True)  # noqa: T201


if __name__ == "__main__":
    _main(sys.argv[1])
