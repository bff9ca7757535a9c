"""The paper's figures of translations."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from ustnet_jax.geometry.pictures import render_shape
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.models.ustnet import Codes
from ustnet_jax.rendering.figures import build_grid_figure, get_domain_color
from ustnet_jax.rendering.splats import Renderer, render_splats
from ustnet_jax.translation.codec import IDENTITY_FRAME
from ustnet_jax.translation.refinement import CodeRefiner

ROW_COUNT = 4
MAX_DOMAIN_COUNT = 6


def draw_comparison_figure(
    refiner: CodeRefiner,
    clouds: dict[str, np.ndarray],
    render: Renderer = render_splats,
    edit: Callable[[np.ndarray, int], list[Shape]] | None = None,
) -> Figure:
    """Draw Figure 5: shapes of the first two domains, with their reconstructions and translations.

    Args:
        refiner: has the networks and the training shapes' styles.
        clouds: normalised (shapes, N, 3) inputs by domain name.
        render: draws one cloud.
        edit: maps inputs and a domain index to edited shapes, for an extra column.
    """
    codec = refiner.codec
    names = list(clouds)
    columns = []
    titles = []
    for source, target in ((0, 1), (1, 0)):
        shapes = clouds[names[source]]
        shapes = shapes[np.arange(ROW_COUNT) * len(shapes) // ROW_COUNT]
        codes = refiner.encode(shapes)
        translations = codec.decode(Codes(codes.content, refiner.predict_styles(codes.content, target)))
        column_specs = [
            (f"input:\n{names[source]}", [*map(codec.to_shape, shapes)], source),
            ("reconstruction", [*map(codec.to_shape, codec.decode(codes))], source),
            (f"raw, to\n{names[target]}", [*map(codec.to_shape, translations)], target),
        ]
        if edit:
            column_specs.append((f"edited, to\n{names[target]}", edit(shapes, target), target))
        for title, column, domain in column_specs:
            columns.append(
                [render_shape(shape, IDENTITY_FRAME, get_domain_color(domain), render) for shape in column]
            )
            titles.append(title)
    return build_grid_figure(list(zip(*columns, strict=True)), titles)


def draw_matrix_figure(
    refiner: CodeRefiner, clouds: dict[str, np.ndarray], render: Renderer = render_splats
) -> Figure:
    """Draw Figure 8: each row keeps one shape's content, and each column takes one shape's style."""
    names = list(clouds)[:MAX_DOMAIN_COUNT]
    shapes_per_domain = max(1, ROW_COUNT // len(names))
    domains = np.repeat(np.arange(len(names)), shapes_per_domain).tolist()
    # Paired shapes have equal indices in their domains, so each shape is taken at a different index.
    shapes = np.stack(
        [
            clouds[names[domain]][index * len(clouds[names[domain]]) // len(domains)]
            for index, domain in enumerate(domains)
        ]
    )
    codec = refiner.codec
    codes = refiner.encode(shapes)

    def render_row(batch: np.ndarray) -> list[np.ndarray]:
        return [
            render_shape(codec.to_shape(points), IDENTITY_FRAME, get_domain_color(domain), render)
            for points, domain in zip(batch, domains, strict=True)
        ]

    inputs = render_row(shapes)
    rows: list[list] = [[None, *inputs]]
    for input_image, content in zip(inputs, codes.content, strict=True):
        results = codec.decode(Codes(np.broadcast_to(content, codes.content.shape), codes.style))
        rows.append([input_image, *render_row(results)])
    return build_grid_figure(rows, ["content from", *(f"style from\n{names[domain]}" for domain in domains)])
