"""Copying the named part of one example onto other shapes. This needs no model, and imports no JAX."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ustnet_jax.editing.attempt import Attempt, attach_part, match_representation
from ustnet_jax.editing.body_alignment import find_example_rotation, find_orientation
from ustnet_jax.editing.corrections import remove_faces
from ustnet_jax.editing.edit import Corrections, Edit, RefusedEditError, Status
from ustnet_jax.editing.example_fitting import fit_example
from ustnet_jax.editing.examples import PartExample, build_example
from ustnet_jax.editing.fitting import Host
from ustnet_jax.editing.named_removal import select_removed_faces
from ustnet_jax.editing.part_removal import create_empty_division
from ustnet_jax.editing.patching import EditContext
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.surface import build_welded_surface
from ustnet_jax.errors import UnsuitableShapeError, UserError, format_suggestion
from ustnet_jax.formats import read_shape
from ustnet_jax.formats.copying import extract_part
from ustnet_jax.formats.names import find_named_faces, get_base_name, matches_name, select_named_faces
from ustnet_jax.geometry.auxiliary_objects import find_auxiliary_faces, remove_level_tag
from ustnet_jax.geometry.frames import Direction, Frame, build_upright_rotation, format_direction
from ustnet_jax.geometry.pose.category import Category
from ustnet_jax.geometry.pose.objects import find_objects
from ustnet_jax.geometry.pose.orientation import compute_best_misfit
from ustnet_jax.geometry.pose.selection import Selection
from ustnet_jax.geometry.sampling import compute_face_areas
from ustnet_jax.geometry.shape import Shape, convert_to_shape

MATERIAL_SOURCES = ("part", "host")
GLTF_SUFFIXES = (".glb", ".gltf")  # The format specifies y up.
MAX_EXISTING_PART_FRACTION = 0.5  # Of a host's area. A larger object with the part's name is its body.


class Attachment(NamedTuple):
    """The `edit` of one host, the `frame` in which it is upright like the example, and any `warnings`."""

    edit: Edit
    frame: Frame
    warnings: tuple[str, ...]


class Attacher:
    """Fits the named part of an example to any number of hosts. The arguments are those of `attach`.

    Raises:
        UserError: An argument is invalid, or the example has no such part, or the part does not touch it.
    """

    def __init__(
        self,
        example: Any,
        part: str,
        *,
        replace: str | Sequence[str] = (),
        material: Literal["part", "host"] = "part",
        up: Direction | None = None,
        front: Direction | None = None,
        example_up: Direction | None = None,
        example_front: Direction | None = None,
    ) -> None:
        if material not in MATERIAL_SOURCES:
            raise UserError(
                f"unknown material source {material}; {format_suggestion(material, MATERIAL_SOURCES)}"
            )
        if up is not None:
            build_upright_rotation(up, front)
        self._replaced_names = (replace,) if isinstance(replace, str) else tuple(replace)
        self._up = up
        self._front = front
        shape = _load_shape(example)
        path = Path(shape.origin.document.path if shape.origin else "the example")
        if example_up is None and path.suffix.lower() not in GLTF_SUFFIXES:
            example_up = up
        self._example = _prepare_example(shape, path, part, material == "part", example_up, example_front)
        self._whole = attach_part(
            self._example.body, Shape(self._example.vertices, self._example.copied_part.shape.faces)
        )
        self._category = Category.from_clouds(self._example.body.points[None])

    def edit(self, shape: Any) -> Edit:
        """Return the edit of a host, which is a path or a shape. A refused edit holds the best attempt."""
        attachment = self.create_attachment(_load_shape(shape))
        for message in attachment.warnings:
            warnings.warn(message, stacklevel=2)
        return attachment.edit

    def create_attachment(self, shape: Shape) -> Attachment:
        """Locate the object in `shape`, remove the faces to replace, and fit the part.

        Raises:
            UnsuitableShapeError: The names to replace match the whole shape.
        """
        is_replaced = select_removed_faces(shape, self._replaced_names)
        messages = [
            f"nothing is named {name}, so the part replaces nothing"
            for name in self._replaced_names
            if not select_named_faces(shape, name).any()
        ]
        objects = self._find_objects(shape, is_replaced)
        if len(objects) > 1:
            messages.append(f"the file holds {len(objects)} objects, of which only the largest gets the part")
        body = objects[0]
        object_indices = np.union1d(body.elements, np.flatnonzero(is_replaced & ~_find_auxiliary_mask(shape)))
        # A body without its part may be ambiguous, as a seat without legs is.
        selection_pair = (
            (Selection(shape, object_indices), self._whole)
            if is_replaced.any()
            else (body, self._example.body)
        )
        (_, up, front), is_ambiguous = find_orientation(*selection_pair, self._up, self._front)
        if is_ambiguous:
            messages.append(
                f"its up axis is uncertain, and is taken to be {format_direction(up)}; check it, or give --up"
            )
        frame = Frame.from_shape(body.shape, up, front)
        if existing_name := self._find_existing_part(shape, is_replaced):
            reason = f"the shape already has {existing_name}, so it is left as it is; --replace replaces that"
            return Attachment(Edit(shape, shape, Status.UNCHANGED, reason), frame, tuple(messages))

        context = EditContext(shape, frame, object_indices, is_replaced)
        surface = context.surface
        division = create_empty_division(surface)
        if is_replaced.any():
            division = remove_faces(surface, is_replaced[object_indices])
        fit = fit_example(
            Host(division.body, (), surface.box.low[1]), self._example, Settings(), Corrections()
        )
        attempt = Attempt(division, fit, match_representation(surface, fit.part), list(fit.checks))
        edit = context.build_edit(attempt, self._example.copied_part.name, None)
        return Attachment(edit, frame, tuple(messages))

    def _find_objects(self, shape: Shape, is_replaced: np.ndarray) -> list[Selection]:
        """Return the objects of `shape` without the faces that `is_replaced` masks, the largest first."""
        compute_misfit = functools.partial(compute_best_misfit, category=self._category)
        if not is_replaced.any():
            return find_objects(shape, compute_misfit)
        kept_faces = np.flatnonzero(~is_replaced & ~find_auxiliary_faces(shape))
        remainder = Shape(shape.vertices, shape.faces[kept_faces])
        if not len(kept_faces) or not compute_face_areas(remainder).any():
            raise UnsuitableShapeError(f"nothing would remain without {', '.join(self._replaced_names)}")
        return [
            Selection(shape, kept_faces[located_object.elements])
            for located_object in find_objects(remainder, compute_misfit)
        ]

    def _find_existing_part(self, shape: Shape, is_replaced: np.ndarray) -> str | None:
        """Return the first name of the part or of its objects that `shape` has too, and is to keep."""
        part = self._example.copied_part
        part_names = {part.name, *part.shape.object_names} - {material.name for material in shape.materials}
        for name, faces in find_named_faces(shape).items():
            if name in part_names or remove_level_tag(name) in part_names - {""}:
                areas = compute_face_areas(shape)
                if 0 < areas[faces[~is_replaced[faces]]].sum() < MAX_EXISTING_PART_FRACTION * areas.sum():
                    return name
        return None


def attach(
    shape: Any,
    example: Any,
    part: str,
    *,
    replace: str | Sequence[str] = (),
    material: Literal["part", "host"] = "part",
    up: Direction | None = None,
    front: Direction | None = None,
    example_up: Direction | None = None,
    example_front: Direction | None = None,
    force: bool = False,
) -> Shape:
    """Fit the named part of an example to a shape. The part keeps its topology, names, materials and UVs.

    For many shapes, create one `Attacher` and call its `edit` method for each.

    Args:
        shape: The host: a path, a `Shape`, a trimesh object or an (N, 3) array of points.
        example: A mesh of the same kind that wears the part, as a path or a `Shape`.
        part: The name of an object, group, node, mesh or material of `example`. It may be a glob, and its
            case is ignored.
        replace: One or more such names, whose faces are first removed from `shape`.
        material: "part" keeps the part's materials and UVs, and "host" takes those of the host.
        up: The host's up direction. By default it is found by comparing the host with the example.
        front: The host's front direction, likewise.
        example_up: The example's up direction. The default is y for glTF, and otherwise `up` or y.
        example_front: The example's front direction. The default is +z, or -y where z is up.
        force: Whether to return the best attempt, with a warning, if the part does not fit.

    Returns:
        The host with the part, in the host's coordinates and linked to its file for `write_shape`.

    Raises:
        RefusedEditError: The part does not fit, and `force` is false.
        UserError: A file cannot be read, an argument is invalid, or the example has no such part.
    """
    attacher = Attacher(
        example,
        part,
        replace=replace,
        material=material,
        up=up,
        front=front,
        example_up=example_up,
        example_front=example_front,
    )
    edit = attacher.edit(shape)
    if edit.status == Status.REFUSED and not force:
        raise RefusedEditError(edit)
    if edit.reason:
        warnings.warn(edit.reason, stacklevel=2)
    return edit.shape


def _load_shape(value: Any) -> Shape:
    return read_shape(value) if isinstance(value, str | os.PathLike) else convert_to_shape(value)


def _find_auxiliary_mask(shape: Shape) -> np.ndarray:
    """Mask the faces, (F,), of collision meshes and lower levels of detail. It is empty for a cloud."""
    return find_auxiliary_faces(shape)[: len(shape.faces)]


def _prepare_example(
    shape: Shape, path: Path, pattern: str, keeps_looks: bool, up: Direction | None, front: Direction | None
) -> PartExample:
    """Split an example into its body and the part that `pattern` names. `path` labels it in messages."""
    if not shape.is_mesh:
        raise UserError(f"{path}: is a point cloud; the example must be a mesh with a named part")
    faces_by_name = find_named_faces(shape)
    names = list(faces_by_name)
    is_visible = ~find_auxiliary_faces(shape)
    is_part = select_named_faces(shape, pattern) & is_visible
    areas = compute_face_areas(shape)
    if not areas[is_part].any():
        hint = (
            format_suggestion(pattern, names) if names else "the file has no names; export it as .glb or .obj"
        )
        raise UserError(f"{path}: no object, group or material is named {pattern}; {hint}")
    if not areas[is_visible & ~is_part].any():
        raise UserError(
            f"{path}: {pattern} is the whole file; export the part together with a shape that wears it"
        )

    body = find_objects(Shape(shape.vertices, shape.faces[is_visible & ~is_part]), None)[0]
    _, up_vector, front_vector = find_example_rotation(body, up, front)
    frame = Frame.from_shape(body.shape, up_vector, front_vector)
    normalized_body = dataclasses.replace(body.shape, vertices=frame.normalize(body.shape.vertices))
    part = shape.keep_faces(is_part)
    name = _choose_part_name(names, pattern)
    is_material = name in {material.name for material in shape.materials}
    is_group = not is_material and np.isin(np.flatnonzero(is_part), faces_by_name.get(name, ())).all()
    copied_part = extract_part(shape, part, name, is_group=bool(is_group), keeps_looks=keeps_looks)
    body_surface = build_welded_surface(normalized_body.keep_faces(slice(None)))
    example = build_example(path.stem, copied_part, frame.normalize(part.vertices), body_surface, Settings())
    if example is None:
        raise UserError(f"{path}: {pattern} does not touch the rest of the shape; move it into its position")
    return example


def _choose_part_name(names: Sequence[str], pattern: str) -> str:
    """Return the first of `names` that `pattern` matches, or else the first such base name."""
    candidates = [*names, *map(get_base_name, names)]
    return next(name for name in candidates if matches_name(name, pattern))
