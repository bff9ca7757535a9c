"""Whether a translator is good, in a sentence, from where its scores lie between the baselines'."""

from typing import Any

# Gain is accuracy, and drift is distance from the input. Both are 0 for the baseline that does nothing.
# The gain of real shapes is 1, and so is the drift of an unrelated shape.
GOOD_GAIN = 0.85
POOR_GAIN = 0.5
MAX_GOOD_DRIFT = 0.6
MIN_REAL_ACCURACY = 70
MIN_RELIABLE_SHAPE_COUNT = 10


def build_verdict(directions: list[dict[str, Any]]) -> dict[str, str]:
    """Summarise the `directions` of `evaluation.json` by the direction with the lowest gain.

    Returns:
        The `level` (good, fair or poor), a `headline` and `advice`.
    """
    weakest_direction = min(directions, key=lambda direction: _compute_gain(direction["rows"]))
    rows = weakest_direction["rows"]
    direction_name = "{source} to {target}".format(**weakest_direction)
    primary_row = next(iter(rows.values()))
    baseline = rows["do nothing"]
    real_accuracy = _get_real_accuracy(rows)
    gain = _compute_gain(rows)
    drift = max(_compute_drift(direction["rows"]) for direction in directions)
    if len(directions) > 1:
        direction_name += ", the weakest direction"
    statistics = (
        f"From {direction_name}, {primary_row['accuracy']:.0f}% of results "
        f"pass for the target, against {baseline['accuracy']:.0f}% of untouched inputs "
        f"and {real_accuracy:.0f}% of real shapes."
    )
    if real_accuracy < MIN_REAL_ACCURACY:
        level = "poor"
        conclusion = "Even real shapes of these domains can hardly be told apart."
        hint = "Check that each shape is in the right directory, and add shapes in which the trait is plain."
    elif gain < GOOD_GAIN:
        level = "poor" if gain < POOR_GAIN else "fair"
        conclusion = f"{'Most' if gain < POOR_GAIN else 'Some'} translations do not take on the trait."
        hint = (
            "The network has learned the trait, but the edits miss it. Look at the failed shapes, add "
            "training shapes like them, and correct single results in `ustnet view`; --raw gives the "
            "network's own output."
            if _compute_gain(rows, "raw --to") >= GOOD_GAIN
            else "Train for more steps (--config.steps), or add shapes to the smaller domain."
        )
    elif primary_row["truth"] is not None and primary_row["truth"] >= baseline["truth"]:
        level = "fair"
        conclusion = "Results take on the trait, but are no nearer to their true counterparts."
        hint = "Train for more steps (--config.steps), or on more varied shapes."
    elif drift > MAX_GOOD_DRIFT:
        level = "fair"
        conclusion = "Results take on the trait, but keep little of their inputs."
        hint = "That is expected if the domains differ everywhere. If not, train on more shapes."
    else:
        level = "good"
        conclusion = "Results take on the trait and keep the rest of their inputs."
        hint = "Try it on your own shapes with `ustnet view` or `ustnet translate`."
    if weakest_direction["shapes"] < MIN_RELIABLE_SHAPE_COUNT:
        hint += f" These figures rest on only {weakest_direction['shapes']} test shapes."
    return {"level": level, "headline": f"{conclusion} {statistics}", "advice": hint}


def _get_real_accuracy(rows: dict[str, Any]) -> float:
    """Return the accuracy on the target's test shapes, or on the references if it has none."""
    floor = rows["sampling floor"]["accuracy"]
    return rows["copy the reference"]["accuracy"] if floor is None else floor


def _compute_gain(rows: dict[str, Any], method: str | None = None) -> float:
    """Return the normalised accuracy of `method`, which by default is the first row."""
    baseline = rows["do nothing"]["accuracy"]
    return (rows[method or next(iter(rows))]["accuracy"] - baseline) / max(
        _get_real_accuracy(rows) - baseline, 1
    )


def _compute_drift(rows: dict[str, Any]) -> float:
    """Return the smaller directed distance, normalised: adding or removing a part changes only one."""
    primary_row = next(iter(rows.values()))
    column = min(("input_to_output", "output_to_input"), key=primary_row.get)
    baseline = rows["do nothing"][column]
    return (primary_row[column] - baseline) / max(rows["copy the reference"][column] - baseline, 1e-9)
