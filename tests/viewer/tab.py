"""A Playwright page object for the viewer."""

import contextlib
import io
import shutil
import time
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from matplotlib.colors import rgb_to_hsv, to_rgb
from PIL import Image
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
TIMEOUT_MS = 120_000
# Without a GPU, viser's 60 frames a second would take every core.
THROTTLE_FRAMES_SCRIPT = """
window.requestAnimationFrame = (draw) => setTimeout(() => draw(performance.now()), 300);
window.cancelAnimationFrame = clearTimeout;
"""

expect.set_options(timeout=TIMEOUT_MS)


@contextlib.contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        # No name resolves, so nothing can leave this machine whatever a page asks for.
        flags = ["--enable-unsafe-swiftshader", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


class Tab:
    def __init__(self, browser, address, size=(700, 700), is_mobile=False):
        self.page = browser.new_page(
            viewport={"width": size[0], "height": size[1]}, is_mobile=is_mobile, has_touch=is_mobile
        )
        self.page.set_default_timeout(TIMEOUT_MS)
        self.page.add_init_script(THROTTLE_FRAMES_SCRIPT)
        self.hosts = set()
        self.page_errors = []
        self.page.on("request", lambda request: self.hosts.add(urlsplit(request.url).netloc))
        self.page.on("websocket", lambda socket: self.hosts.add(urlsplit(socket.url).netloc))
        self.page.on("pageerror", lambda error: self.page_errors.append(error))
        self.page.goto(address)
        # The notice about software rendering would cover the view.
        self.page.add_style_tag(content=".mantine-Notifications-root { visibility: hidden }")

    def click_button(self, button):
        self.page.get_by_role("button", name=button, exact=True).click()

    def set_slider(self, label, value):
        """Type in the box beside a slider."""
        return self.fill_textbox(label, value)

    def fill_textbox(self, label, value):
        """Type in the text box in the row of `label`. Viser does not link such a box to its label."""
        row = self.page.locator(".mantine-Flex-root", has=self.page.get_by_text(label, exact=True)).last
        box = row.get_by_role("textbox")
        box.fill(str(value))
        box.blur()
        return box

    def drag_box(self, key, start, end):
        self.page.keyboard.down(key)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up()
        self.page.keyboard.up(key)

    def get_field(self, label):
        return self.page.get_by_label(label, exact=True).and_(self.page.locator("input"))

    def select_option(self, label, option):
        self.get_field(label).click()
        self.page.get_by_role("option", name=option, exact=True).click()

    def upload(self, role, name, content):
        with self.page.expect_file_chooser() as dialog:
            self.page.get_by_role("button", name=f"Upload a {role}").click()
        dialog.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": content})

    def download(self, directory, button="Download"):
        """Download into `directory`. Events are handled in order, so the file reflects all earlier ones."""
        with self.page.expect_download() as download:
            self.page.get_by_role("button", name=button).click()
        path = Path(directory, download.value.suggested_filename)
        download.value.save_as(path)
        return path

    def wait_for_color(self, color):
        """Wait until `color` is drawn, and return the (N, 2) coordinates of its pixels."""
        deadline = time.monotonic() + TIMEOUT_MS / 1000
        while len(pixels := self.find_pixels(color)) < 30:
            assert time.monotonic() < deadline, f"nothing is drawn in {color}"
        return pixels

    def wait_for_text(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def find_pixels(self, color):
        """Return the (N, 2) x and y of the canvas pixels that have the hue of `color`, at any brightness."""
        view = self.page.locator("canvas").first.bounding_box()
        screenshot = Image.open(io.BytesIO(self.page.screenshot(clip=view))).convert("RGB")
        hue, saturation, _ = rgb_to_hsv(np.array(screenshot) / 255).transpose(2, 0, 1)
        is_match = (np.abs(hue - rgb_to_hsv(to_rgb(color))[0]) < 0.04) & (saturation > 0.3)
        return np.argwhere(is_match)[:, ::-1]
