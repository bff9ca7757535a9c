"""The sRGB transfer function (IEC 61966-2-1). `Shape` stores sRGB bytes, and glTF stores linear values."""

import numpy as np


def convert_srgb_to_linear(colors: np.ndarray) -> np.ndarray:
    """Decode sRGB bytes.

    Args:
        colors: (..., 4) uint8 RGBA.

    Returns:
        (..., 4) float64 linear RGBA in [0, 1]. Alpha is only rescaled.
    """
    result = colors / 255
    srgb_values = result[..., :3]
    result[..., :3] = np.where(
        srgb_values <= 0.04045, srgb_values / 12.92, ((srgb_values + 0.055) / 1.055) ** 2.4
    )
    return result


def convert_linear_to_srgb(colors: np.ndarray) -> np.ndarray:
    """Encode linear colours as sRGB bytes.

    Args:
        colors: (N, 3) RGB or (N, 4) RGBA. Values are clipped to [0, 1], and NaN becomes 0.

    Returns:
        (N, 4) uint8 RGBA. Alpha is only rescaled, and is 255 if `colors` has none.
    """
    result = np.ones((len(colors), 4))
    result[:, : colors.shape[1]] = np.nan_to_num(colors).clip(0, 1)
    linear_values = result[:, :3]
    result[:, :3] = np.where(
        linear_values <= 0.0031308, 12.92 * linear_values, 1.055 * linear_values ** (1 / 2.4) - 0.055
    )
    return np.rint(255 * result).astype(np.uint8)
