"""The viewer's picture. Run `python -m docs.images.viewer` in the checkout, with Chromium installed."""

from pathlib import Path

import ustnet_jax as ust
from tests.viewer.tab import Tab, launch_chromium
from ustnet_jax.report.changes import PIECE_COLORS
from ustnet_jax.viewer.catalogue import AUTO_ORIENTATION, list_example_entries
from ustnet_jax.viewer.server import run_server

model = ust.load("demo")
with (
    run_server(model, list_example_entries(model.run), AUTO_ORIENTATION, "127.0.0.1", 0) as address,
    launch_chromium() as browser,
):
    tab = Tab(browser, address, size=(1200, 760))
    tab.wait_for_color(PIECE_COLORS["added"])
    tab.wait_for_text("Choose")
    tab.page.wait_for_timeout(3000)  # For the floor and the shadows.
    tab.page.screenshot(path=Path(__file__).with_suffix(".png"))
