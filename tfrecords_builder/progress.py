"""The progress bar."""

import sys

from tqdm import tqdm


def progress_bar(description: str, images: int) -> tqdm:
    return tqdm(total=images, desc=description, unit=" images", mininterval=0.1 if sys.stderr.isatty() else 2)
