"""The commands that replace the background in files."""

from pathlib import Path
from typing import Any

import click

from vcam.settings import Settings

from . import options
from .options import PATH


@click.command()
@click.argument("source", metavar="IN", type=PATH)
@click.argument("target", metavar="OUT", type=PATH)
@click.option("--alpha", type=PATH, metavar="FILE", help="Also write the matte, in grey.")
@options.choice("--matte", ("network", "motion"), "motion keeps whatever moves, and is no way to hide a room.")
@click.option(
    "--compress-background",
    type=options.fraction,
    default=0,
    metavar="0..1",
    help="Spend fewer bits outside the matte.",
)
@options.background
@options.matting
@options.add_effect_options
@options.overwrite
def convert(
    source: Path,
    target: Path,
    alpha: Path | None,
    matte: str,
    compress_background: float,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Replace the background in a video or a photo."""
    from vcam.offline import convert

    convert.convert(source, target, Settings(**settings), alpha, overwrite, matte, compress_background)


@click.command()
@click.argument("source", metavar="IN", type=PATH)
@click.argument("target", metavar="OUT", type=PATH)
@click.option("--method", type=click.Choice(["network", "bayesian"], False), help="[default: network, unless --trimap]")
@click.option("--trimap", type=PATH, metavar="FILE", help="For any object: white on it, black off it, grey between.")
@options.matting
@options.overwrite
def cutout(
    source: Path, target: Path, method: str | None, trimap: Path | None, overwrite: bool, **settings: Any
) -> None:
    """Cut the people out, onto transparency.

    A photo becomes .png or .webp. A video becomes .mov (ProRes 4444), .webm, or a folder of PNG files.
    """
    if trimap and method == "network":
        raise click.UsageError("--trimap is for --method bayesian.")
    from vcam.offline import cutout

    method = method or ("bayesian" if trimap else "network")
    cutout.cutout(source, target, Settings("black", **settings), overwrite, method, trimap)


@click.command()
@click.option("--output", type=PATH, metavar="FILE", help="[default: vcam-demo.png, numbered if that is taken]")
@options.background
@options.matting
@options.overwrite
def demo(output: Path | None, overwrite: bool, **settings: Any) -> None:
    """Make a before-and-after picture, with no camera."""
    from vcam.offline import demo

    click.echo(f"Open {demo.demo(output, Settings(**settings), overwrite)} to see the result.")


COMMANDS = [convert, cutout, demo]
