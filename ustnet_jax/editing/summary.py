"""What an editor has learned, in a sentence for each pair of domains and in a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgb

from ustnet_jax.editing.deformation import Deformation
from ustnet_jax.editing.discovery import Discovery
from ustnet_jax.editing.domains import Domain, select_examples
from ustnet_jax.editing.parts import PartEditor
from ustnet_jax.editing.relations import TRIAL_SHAPE_COUNT, PartResults, Relation, select_trial_surfaces
from ustnet_jax.editing.surface import Surface
from ustnet_jax.geometry.shape import join_shapes
from ustnet_jax.rendering.figures import build_grid_figure, get_domain_color, save_figure
from ustnet_jax.rendering.meshes import render_mesh
from ustnet_jax.rendering.splats import render_splats

FIGURE_PATH = "pictures/parts.png"
BODY_COLOR = "#cdcdd2"
DRAWN_HYPOTHESIS_COUNT = 3
MAX_ROW_COUNT = 24
MARKING_HINT = (
    "To show the part, make it a named object in one to three training files (in a modelling program or in "
    "`ustnet view`), and repeat this command with --config.part=NAME; the generator is not trained again"
)

Row = tuple[str, list[np.ndarray]]  # A caption, and up to TRIAL_SHAPE_COUNT images.


def describe_relation(relation: Relation, names: Sequence[str], is_unsure: bool) -> str:
    """Return a sentence on how two domains differ, and so are edited.

    Args:
        relation: what was learned.
        names: the names of the domains.
        is_unsure: whether a part was plausible, but not confirmed.
    """
    if isinstance(relation, PartEditor):
        parts = [
            f"{name} has a part of its own ({fraction:.0%} of its surface, with {len(donors)} donors)"
            for name, fraction, donors in zip(names, relation.part_fractions, relation.donors, strict=True)
            if fraction
        ]
        action = "exchange them" if len(parts) == 2 else "add or remove it"
        return f"{', and '.join(parts)}; edits {action}"
    pair = " and ".join(names)
    if isinstance(relation, Deformation):
        return f"{pair} differ all over; edits {'bend' if relation.has_bends else 'stretch'} the shape"
    if is_unsure:
        return f"unsure which part {pair} differ by, so edits are refused. {MARKING_HINT}"
    return (
        f"unsure how {pair} differ: neither a part nor a smooth deformation was confirmed, so edits are "
        f"refused, and translate needs --raw, which gives the generator's point cloud. {MARKING_HINT}"
    )


def draw_parts(
    directory: Path, results: PartResults, domains: Mapping[int, Domain], names: Sequence[str]
) -> Path | None:
    """Save a figure with a row of training shapes for each part, or for each candidate if none is confirmed.

    Args:
        directory: the run directory.
        results: what was learned for the pairs of domains to draw.
        domains, names: each domain's examples and name, by its index.

    Returns:
        The figure's path, or None if there is nothing to draw. An earlier figure is then deleted.
    """
    rows: list[Row] = []
    for pair, (editor, discovery) in results.items():
        if len(rows) >= MAX_ROW_COUNT:
            break
        if editor:
            for side in np.flatnonzero(editor.part_fractions).tolist():
                color = get_domain_color(pair[side])
                surfaces = select_trial_surfaces(domains[pair[side]])
                images = [_render_division(editor, side, surface, color) for surface in surfaces]
                rows.append((f"the part of {names[pair[side]]}", images))
        elif discovery:
            rows += _render_candidates(discovery, pair, names)
    path = directory / FIGURE_PATH
    if not rows:
        path.unlink(missing_ok=True)
        return None
    grid = [[*images, *[None] * (TRIAL_SHAPE_COUNT - len(images))] for _, images in rows]
    save_figure(path, build_grid_figure(grid, [""] * TRIAL_SHAPE_COUNT, [caption for caption, _ in rows]))
    return path


def _render_division(editor: PartEditor, side: int, surface: Surface, color: str) -> np.ndarray:
    """Render `surface` with the part that `editor` would remove in `color`."""
    division = next(editor.generate_divisions(surface, editor.segmenter(surface), side))[0]
    pieces = [division.build_shape(triangles) for triangles in (division.kept, division.removed)]
    colors = np.repeat([to_rgb(BODY_COLOR), to_rgb(color)], [len(piece.vertices) for piece in pieces], axis=0)
    joined_shape = join_shapes(pieces)
    if joined_shape.is_mesh:
        return render_mesh(joined_shape.vertices, joined_shape.faces, colors)
    return render_splats(joined_shape.vertices, colors)


def _render_candidates(discovery: Discovery, pair: tuple[int, ...], names: Sequence[str]) -> list[Row]:
    """Render a row for each part of the best hypotheses."""
    rows = []
    for number, trial in enumerate(discovery.trials[:DRAWN_HYPOTHESIS_COUNT], 1):
        for domain, examples, candidate in zip(pair, discovery.examples, trial.hypothesis, strict=True):
            if candidate is None:
                continue
            images = []
            for name, surface in select_examples(examples, TRIAL_SHAPE_COUNT).items():
                is_part = candidate.label_samples(list(examples).index(name), surface) > 0.5
                colors = np.where(is_part[:, None], to_rgb(get_domain_color(domain)), to_rgb(BODY_COLOR))
                images.append(render_splats(surface.points, colors))
            caption = (
                f"unconfirmed candidate {number}: the {candidate.region} of {names[domain]}; "
                f"{trial.remaining_fraction:.0%} of the difference remains"
            )
            rows.append((caption, images))
    return rows
