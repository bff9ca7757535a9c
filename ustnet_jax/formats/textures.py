"""Texture images, which a material holds as PNG or JPEG bytes, and their conversion between MTL and glTF."""

import hashlib
from collections.abc import Callable

import numpy as np

from ustnet_jax.errors import UserError
from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.source import Source, check_size, parse_reference
from ustnet_jax.geometry.directions import normalize_vectors
from ustnet_jax.geometry.images import convert_to_png, decode_rgba, open_image
from ustnet_jax.geometry.shape import Material

_IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".tga"),
    *(".avif", ".basis", ".dds", ".exr", ".hdr", ".ktx", ".ktx2", ".psd"),
}
_BUMP_HEIGHT = 4  # In texels, from black to white.
_FLAT_NORMAL_COLOR = (0.5, 0.5, 1)
_NORMAL_MAP_TOLERANCE = 0.2  # The maximum difference between a normal map's mean and the flat colour.
_PACKED_CHANNEL_ROLES = {1: "roughness", 2: "metallic"}  # The channels of glTF's metallic-roughness texture.

Images = dict[str, bytes]  # By role.


def detect_image_format(data: bytes) -> str | None:
    """Return "png" or "jpeg" according to the file signature of `data`, or None."""
    return "png" if data.startswith(b"\x89PNG") else "jpeg" if data.startswith(b"\xff\xd8\xff") else None


def convert_to_png_or_jpeg(data: bytes) -> bytes:
    """Return PNG and JPEG data unchanged, and other bitmaps as PNG. Raises `UserError` if decoding fails."""
    if detect_image_format(data):
        return data
    with open_image(data) as image:
        return convert_to_png(image)


def read_image_file(source: Source, reference: str, base_directory: str = ".") -> bytes:
    """Read an image through `Source.read_side_file`, which takes the same arguments.

    Raises:
        UserError: The file cannot be read or is not an image. It is then not kept in `source.side_files`,
            because writing copies those, and the file may be private.
    """
    data = source.read_side_file(reference, base_directory).data
    if not (detect_image_format(data) or parse_reference(reference).suffix.lower() in _IMAGE_SUFFIXES):
        del source.side_files[reference, base_directory]
        raise UserError("it is not a readable image; save it as PNG or JPEG")
    return data


class TextureLoader:
    """Loads the images that a model refers to, and converts each only once."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._has_unread_texture = False
        self._images: dict[bytes, bytes] = {}

    def load_texture(self, role: str, reference: str, base_directory: str = ".") -> Images:
        """Load a texture.

        Args:
            role: Its key in `Material.textures`.
            reference: The image's path as the model writes it.
            base_directory: The directory that `reference` is relative to.

        Returns:
            `{role: image}` as PNG or JPEG, or `{}` after a warning if the image cannot be read.
        """
        try:
            data = read_image_file(self._source, reference, base_directory)
            if detect_image_format(data):
                return {role: data}
            if data not in self._images:
                image = convert_to_png_or_jpeg(data)
                check_size(len(image) + sum(map(len, self._images.values())))
                self._images[data] = image
        except UserError as error:
            self._source.warn_skipped_side_file("a texture", error)
            self._has_unread_texture = True
            return {}
        return {role: self._images[data]}

    def list_unconvertible_data(self) -> list[str]:
        """Return this loader's entries for `Document.list_unconvertible_data`."""
        return ["textures that were not read"] if self._has_unread_texture else []


def add_texture(destination: Destination, image: bytes) -> str:
    """Add `image` to `destination` as a side file that by default is named by its hash. Return the name."""
    if name := destination.preferred_image_names.get(image):
        return destination.add_side_file(name, image)
    digest = hashlib.sha256(image).hexdigest()[:12]
    return destination.add_side_file(f"{destination.stem}_{digest}.{detect_image_format(image)}", image)


def _encode_pixels(pixels: np.ndarray) -> bytes:
    from PIL import Image

    return convert_to_png(Image.fromarray(pixels.astype(np.uint8)))


def try_convert_textures(
    convert: Callable[[Material], Images], material: Material, destination: Destination
) -> Images:
    """Return `convert(material)`, or the unconverted textures if an image cannot be decoded.

    A failure is recorded in `destination.lost_features`.
    """
    try:
        return convert(material)
    except UserError:
        destination.lost_features.append("an image that cannot be read")
        return dict(material.textures)


def convert_textures_to_gltf(material: Material) -> Images:
    """Return the textures by role, with MTL's roles merged into glTF's.

    The alpha map becomes the colour's alpha channel, the bump map a normal map, and the metallic and
    roughness maps one packed image.

    Raises:
        UserError: An image cannot be decoded.
    """
    images = dict(material.textures)
    if alpha := images.pop("alpha", None):
        mask = decode_rgba(alpha, decode_rgba(images["color"]).shape if "color" in images else None)
        color = decode_rgba(images["color"]) if "color" in images else np.full_like(mask, 255)
        color[..., 3] = mask[..., 3] if mask[..., 3].min() < 255 else mask[..., :3].mean(axis=2)
        images["color"] = _encode_pixels(color)
    if (bump := images.pop("bump", None)) and "normal" not in images:
        images["normal"] = _convert_bump_to_normal_map(bump)
    if maps := {
        channel: images.pop(role) for channel, role in _PACKED_CHANNEL_ROLES.items() if role in images
    }:
        packed_pixels = np.full_like(decode_rgba(next(iter(maps.values()))), 255)
        for channel, data in maps.items():
            packed_pixels[..., channel] = decode_rgba(data, packed_pixels.shape)[..., 0]
        images.setdefault("metallic_roughness", _encode_pixels(packed_pixels))
    return images


def _convert_bump_to_normal_map(bump: bytes) -> bytes:
    """Convert MTL's height map by central differences. Blender stores a normal map there, which is kept."""
    pixels = decode_rgba(bump)[..., :3].astype(np.float32) / 255
    if np.abs(pixels.mean(axis=(0, 1)) - _FLAT_NORMAL_COLOR).max() < _NORMAL_MAP_TOLERANCE:
        return bump
    heights = pixels.mean(axis=2) * _BUMP_HEIGHT
    row_gradient, column_gradient = (
        (np.roll(heights, -1, axis) - np.roll(heights, 1, axis)) / 2 for axis in (0, 1)
    )
    return _encode_pixels(
        np.rint(
            (normalize_vectors(np.dstack([-column_gradient, row_gradient, np.ones_like(heights)])) + 1)
            * 127.5
        )
    )


def convert_textures_to_mtl(material: Material) -> Images:
    """Return the textures by role, with glTF's packed channels split into MTL's maps.

    MTL does not scale these maps, so they are multiplied by the material's factors.

    Raises:
        UserError: An image cannot be decoded.
    """
    images = dict(material.textures)
    if data := images.pop("metallic_roughness", None):
        pixels = decode_rgba(data)
        images |= {
            role: _encode_pixels(pixels[..., channel] * getattr(material, role))
            for channel, role in _PACKED_CHANNEL_ROLES.items()
        }
    if material.alpha_mode != "OPAQUE" and "color" in images and "alpha" not in images:
        alpha = decode_rgba(images["color"])[..., 3]
        if material.alpha_mode == "MASK":
            alpha = 255 * (alpha * material.color[3] >= 255 * material.alpha_cutoff)
        if alpha.min() < 255:  # Some programs read its grey, and others its alpha.
            images["alpha"] = _encode_pixels(np.dstack([alpha] * 4))
    return images
