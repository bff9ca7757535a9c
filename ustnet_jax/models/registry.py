"""The components of USTNet that a config chooses by name: generators, encoders and loss terms.

The package's own are registered in the same way as a user's. See docs/extending.md.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from ustnet_jax.errors import UserError, format_suggestion


class Generator(nn.Module):
    """The paper's G: from fused codes to clouds. A subclass needs only `__call__`.

    The *prior* is the set of points that the generator moves into shape. The whole batch shares it.
    """

    points: int  # In the prior, and so in each cloud, during training.

    # Whether each output point depends on one prior point alone, so that priors may have any size.
    pointwise: ClassVar[bool] = False

    def __call__(
        self, codes: Float[Array, "batch code"], prior: Float[Array, "points _"], train: bool
    ) -> Float[Array, "batch points 3"]:
        """Return normalised clouds. Running statistics belong in the collection `batch_stats`."""
        raise NotImplementedError

    @nn.nowrap
    def random_prior(self, key: Array) -> Float[Array, "points _"]:
        """Return the prior of one training step: by default, uniform in the unit square."""
        return jax.random.uniform(key, (self.points, 2))

    @nn.nowrap
    def even_prior(self, count: int) -> Any:
        """Return the fixed prior of inference, (count, _). `count` is a multiple of `points`."""
        keys = jax.random.split(jax.random.key(0), count // self.points)
        return jnp.concatenate([self.random_prior(key) for key in keys])

    @nn.nowrap
    def mesh_prior(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a prior of about `count` points, and the (F, 3) triangles that join them."""
        raise UserError(f"the {type(self).__name__} generator has no mesh of its own; leave out --mesh")


class Registry[Component: Callable[..., Any]](dict[str, Component]):
    """Functions by name. A run stores only the names, so that opening it runs none of its code."""

    def __init__(self, kind: str, reserved: tuple[str, ...] = ()) -> None:
        self.kind = kind
        self.reserved = reserved

    def add(self, name: str, component: Component) -> None:
        """Register `component`. It may replace a user's earlier one, as when a notebook's cell runs again.

        Raises:
            UserError: if `name` is built in, reserved or not an identifier.
        """
        # A built-in component may be registered second, because the package's modules load lazily.
        if name in self.reserved or (
            name in self and (_is_defined_in_package(component) or _is_defined_in_package(self[name]))
        ):
            raise UserError(f"the package itself uses the name {name}; give your {self.kind} another")
        if not name.isidentifier():
            raise UserError(f"{name!r} cannot name a {self.kind}; use letters, digits and underscores")
        self[name] = component

    def is_built_in(self, name: str) -> bool:
        """Return whether the package itself registered `name`."""
        return name in self and _is_defined_in_package(self[name])

    def require(self, name: str) -> None:
        """Raise `UserError` unless `name` is registered."""
        if name not in self:
            raise UserError(
                f"unknown {self.kind} {name}: if it is your own, give the file that registers it as "
                f"--extension FILE.py, or to ust.load_extension; otherwise {format_suggestion(name, self)}"
            )


def _is_defined_in_package(component: Callable[..., Any]) -> bool:
    return getattr(component, "__module__", "").startswith("ustnet_jax.")


GENERATORS: Registry[Callable[[ConfigDict], Generator]] = Registry("generator", reserved=("spiral",))
ENCODERS: Registry[Callable[[ConfigDict, int], nn.Module]] = Registry("encoder")
LOSSES: Registry[Callable[[Any], Array]] = Registry(
    "loss", reserved=("loss", "step", "step_seconds", "discriminator", "gradient_norm", "validation_error")
)


def register_generator(name: str, build: Callable[[ConfigDict], Generator]) -> None:
    """Let `model.generator=name` choose `build(config.model)`, which gives a `Generator`.

    Raises:
        UserError: if the name is one of the package's own.
    """
    GENERATORS.add(name, build)


def register_encoder(name: str, build: Callable[[ConfigDict, int], nn.Module]) -> None:
    """Let `model.encoder=name` choose `build(config.model, features)`, for the content and for the style.

    The module is called with (batch, points, 3) clouds and `train`, and gives (batch, features) codes.

    Raises:
        UserError: if the name is one of the package's own.
    """
    ENCODERS.add(name, build)


def register_loss(name: str, term: Callable[[Any], Float[Array, ""]]) -> None:
    """Let the setting `loss.<name>` weigh `term(outputs)`, a scalar made from a step's `Outputs`.

    Raises:
        UserError: if the name is one of the package's own.
    """
    LOSSES.add(name, term)
