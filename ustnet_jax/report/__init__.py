"""Self-contained HTML pages: about an evaluated run, and about a batch of edits."""

REPORT_FILENAME = "report.html"
DEFAULT_SHAPES_PER_DOMAIN = 200
