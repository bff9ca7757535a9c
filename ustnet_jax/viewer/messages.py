"""The messages above the viewer's controls, as escaped HTML."""

from ustnet_jax.editing.edit import Status
from ustnet_jax.errors import escape_unprintable
from ustnet_jax.viewer.layout import ERROR_COLOR, HINT_COLOR, WARNING_COLOR, render_message, render_padded
from ustnet_jax.viewer.results import Result
from ustnet_jax.viewer.selection_panel import MARK_LABEL

MARKING_HINT = "Mark the part, so that it turns orange. Then type its name and download the marked file."
NO_EDITOR_HINT = f'To show the run which part you mean, choose the target "{MARK_LABEL}".'
PARTIAL_EDIT_HINT = "This is a partial edit. Set Amount to 100% to correct it."


def render_error(text: str) -> str:
    """Return the message of a failed action."""
    return _render_messages([(f"Error: {text}", ERROR_COLOR)])


def render_hint(text: str) -> str:
    """Return a neutral message."""
    return _render_messages([(text, HINT_COLOR)])


def render_result_messages(result: Result, is_partial_edit: bool) -> str:
    """Return the status and the warnings of `result`, which is shown only in part if `is_partial_edit`."""
    edit = result.edit
    messages = []
    if result.marked_part:
        messages.append((MARKING_HINT, HINT_COLOR))
    elif registration := result.registration:
        if registration.problem:
            messages.append((f"Refused: {registration.problem}. This is the best attempt.", ERROR_COLOR))
        messages.append((f"{registration.format_summary().capitalize()}.", HINT_COLOR))
    elif edit.status == Status.REFUSED and not edit.checks:
        messages += [(f"Refused: {edit.reason}.", ERROR_COLOR), (NO_EDITOR_HINT, HINT_COLOR)]
    elif edit.status == Status.REFUSED:
        messages.append((f"Refused: {edit.reason}. This is the best attempt; correct it below.", ERROR_COLOR))
    elif edit.reason:
        messages.append((f"{edit.status.capitalize()}: {edit.reason}.", HINT_COLOR))
    messages += [(f"Warning: {warning}", WARNING_COLOR) for warning in result.warnings]
    if is_partial_edit:
        messages.append((PARTIAL_EDIT_HINT, HINT_COLOR))
    return _render_messages(messages)


def _render_messages(messages: list[tuple[str, str]]) -> str:
    """Join pairs of a text and a CSS colour."""
    return render_padded("".join(render_message(escape_unprintable(text), color) for text, color in messages))
