"""A translator's exportable functions, each of which takes one shape or code."""

from typing import Any

import jax
from jaxtyping import Array

from ustnet_jax.exporting.file import ExportableFunction
from ustnet_jax.models.ustnet import Codes
from ustnet_jax.translation.codec import decode_codes, encode_subsets
from ustnet_jax.translation.translator import Translator


def build_translator_functions(model: Translator) -> dict[str, ExportableFunction]:
    """Return "translate", which is the default, "like", "reconstruct", "encode" and "decode"."""
    codec = model.codec
    bank = model.style_bank
    priors = codec.split_prior(codec.build_even_prior(codec.default_point_count))

    def run_encoders(points: Any) -> Codes:
        subsets = codec.split_inputs(model.normalize(points[None]).points)
        return encode_subsets(model.network, model.variables, subsets)

    def refine_codes(codes: Codes, points: Any) -> tuple[Array, Array]:
        content, style = model.refiner.refine_traced(codes, model.normalize(points[None]).points)
        return content[0], style[0]

    def encode(points: Array) -> tuple[Array, Array]:
        return refine_codes(run_encoders(points), points)

    def decode(content: Array, style: Array) -> Array:
        codes = Codes(content[None], style[None])
        parts = jax.lax.map(lambda prior: decode_codes(model.network, model.variables, prior, codes), priors)
        return parts.reshape(-1, 3)[: codec.default_point_count]

    def decode_in_input_frame(points: Array, content: Array, style: Array) -> Array:
        _, center, scale = model.normalize(points)
        return decode(content, style) * scale + center

    def translate(points: Array) -> dict[str, Array]:
        codes = run_encoders(points)
        styles = {name: model.style_for(codes.content, name)[0] for name in model.run.domains}
        content, _ = refine_codes(codes, points)
        return {name: decode_in_input_frame(points, content, style) for name, style in styles.items()}

    def transfer_style(points: Array, reference: Array) -> Array:
        return decode_in_input_frame(points, encode(points)[0], encode(reference)[1])

    def reconstruct(points: Array) -> Array:
        return decode_in_input_frame(points, *encode(points))

    cloud_shape = (codec.default_point_count, 3)
    return {
        "translate": ExportableFunction(translate, [cloud_shape]),
        "like": ExportableFunction(transfer_style, [cloud_shape, cloud_shape]),
        "reconstruct": ExportableFunction(reconstruct, [cloud_shape]),
        "encode": ExportableFunction(encode, [cloud_shape]),
        "decode": ExportableFunction(decode, [bank.contents.shape[1:], bank.styles.shape[1:]]),
    }
