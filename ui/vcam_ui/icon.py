"""Draws the app's icon: a person on a background whose color indicates the state."""

from PIL import Image, ImageDraw

_COLORS = {"idle": (112, 122, 138), "live": (28, 160, 96), "problem": (214, 58, 48), "app": (52, 112, 224)}


def draw_icon(state: str = "app", size: int = 256) -> Image.Image:
    """Draw the icon. The states also differ in shape, for users with a color vision deficiency."""
    icon = Image.new("RGBA", (1024, 1024))
    pen = ImageDraw.Draw(icon)
    pen.rounded_rectangle((40, 100, 984, 924), 170, _COLORS[state])
    if state == "problem":
        pen.rounded_rectangle((442, 220, 582, 600), 60, "white")
        pen.ellipse((432, 660, 592, 820), "white")
    else:
        fill = None if state == "idle" else "white"
        pen.ellipse((362, 220, 662, 520), fill, "white", 60)
        pen.chord((222, 570, 802, 1090), 180, 360, fill, "white", 60)
    return icon.resize((size, size), Image.Resampling.LANCZOS)
