"""Ways in which a copy of a photo differs from it."""

import io

from PIL import Image, ImageEnhance, ImageOps


def recompressed(image):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=30)
    return Image.open(file)


def cropped(image):
    """A tenth of the width and of the height is cut away, off centre."""
    width, height = image.size
    return image.crop((0.08 * width, 0.02 * height, 0.98 * width, 0.92 * height))


def recoloured(image):
    """The hue turned by 40 degrees, with stronger colours and more light."""
    hue, *others = image.convert("HSV").split()
    image = Image.merge("HSV", [hue.point(lambda h: (h + 28) % 256), *others]).convert("RGB")
    return ImageEnhance.Brightness(ImageEnhance.Color(image).enhance(1.3)).enhance(1.15)


EDITS = {
    "resized": lambda image: image.resize((image.width // 2, image.height // 2)),
    "recompressed": recompressed,
    "cropped": cropped,
    "mirrored": ImageOps.mirror,
    "recoloured": recoloured,
}
