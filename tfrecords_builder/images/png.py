"""The PNG bytes in which an image is stored."""

import cv2
import numpy as np

_PLAIN_PNG = (cv2.IMWRITE_PNG_COMPRESSION, 0, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)
_COMPRESSED_PNG = (
    *(cv2.IMWRITE_PNG_COMPRESSION, 1),
    *(cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_RLE),
    *(cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_UP),
)


def _swap_red_and_blue(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.shape[2] == 3 else image


def encode_png(image: np.ndarray, compress: bool) -> bytes:
    return cv2.imencode(".png", _swap_red_and_blue(image), _COMPRESSED_PNG if compress else _PLAIN_PNG)[1].tobytes()


def decode_png(png: bytes | memoryview) -> np.ndarray:
    return _swap_red_and_blue(
        np.atleast_3d(np.asarray(cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED)))
    )
