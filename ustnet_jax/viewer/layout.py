"""The HTML that goes into viser's panel. Some of it restyles the page, and so depends on viser's release."""

import html

ERROR_COLOR = "#e03131"
WARNING_COLOR = "#f59f00"
HINT_COLOR = "#adb5bd"
SELECTED_BORDER_COLOR = "#228be6"
DEFAULT_BORDER_COLOR = "#e9ecef"

# Viser reports an upload as successful before it is parsed, and on a phone its panel covers the scene.
# A dropdown first opens at its position in the narrower panel. Unless the body clips it, a mobile browser
# widens the layout viewport to fit it, which moves the panel and hides the dropdown.
PAGE_STYLE = """<style>
body { position: relative }
.mantine-Notification-root[id^="upload-"]:not([data-loading]) { display: none }
div:has(> [style*="max-height: 60%"]) > div:has(canvas) { height: 48% !important }
[style*="max-height: 60%"] { max-height: 52% !important; height: 52% }
[style*="max-height: 60%"], [style*="max-height: 60%"] [style*="width: 20em"] { width: 100% !important }
</style>"""


def render_cookie_setter(name: str, token: str) -> str:
    """Return HTML that sets the cookie `name` to `token`, which identifies the browser's `ViewerState`.

    It uses an `onerror` handler because a `<script>` that is inserted after the page loads does not run.
    """
    return f"""<img hidden src="data:," onerror="document.cookie='{name}={token};SameSite=Strict'">"""


def render_message(text: str, color: str) -> str:
    """Return `text`, HTML-escaped, in a block with a left border of the CSS colour `color`."""
    style = f"border-left:3px solid {color};padding-left:.6em;margin:.5em 0;overflow-wrap:anywhere"
    return f'<div style="{style}">{html.escape(text)}</div>'


def render_padded(content: str) -> str:
    """Wrap the HTML `content` in the panel's padding and font size. Empty content stays empty."""
    return f'<div style="padding:0 .75em .5em;font-size:.8em">{content}</div>' if content else ""


def render_hiding_style(button_ids: list[str]) -> str:
    """Return a `<style>` element that hides the rows of these buttons."""
    rules = "".join(f'div:has(> [id="{button_id}"]) {{ display: none }}' for button_id in button_ids)
    return f"<style>{rules}</style>"


def render_tile(button_id: str, image_uri: str, caption: str, is_selected: bool) -> str:
    """Return a thumbnail that is the `<label>` of a hidden button, as viser's images take no clicks."""
    border_color = SELECTED_BORDER_COLOR if is_selected else DEFAULT_BORDER_COLOR
    style = f"cursor:pointer;text-align:center;border:2px solid {border_color}"
    image = f'<img src="{image_uri}" alt="" style="width:100%;display:block">'
    return f'<label for="{button_id}" style="{style}">{image}{html.escape(caption)}</label>'


def render_grid(tiles: list[str]) -> str:
    """Lay out the results of `render_tile` in three columns."""
    style = "display:grid;grid-template-columns:repeat(3,1fr);gap:.4em"
    return render_padded(f'<div style="{style}">{"".join(tiles)}</div>')
