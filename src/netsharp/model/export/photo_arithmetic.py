"""The constants of Pillow's integer arithmetic, which exports follow to get a photo's very bytes."""

WEIGHT_BITS = 22
"""The fractional bits of the resizing filter's weights."""
GREY_BITS = 16
GREY_SHARES = (19595, 38470, 7471)
"""The shares of red, green and blue in ITU-R 601 luma, with GREY_BITS fractional bits."""
