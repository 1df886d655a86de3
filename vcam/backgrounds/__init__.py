"""The backgrounds that replace the camera's."""
