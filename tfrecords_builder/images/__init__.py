"""Image files as pixels: decoding, preprocessing, and the descriptions by which copies are recognised."""
