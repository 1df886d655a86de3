"""The tray app. Its widgets only show a status and emit change requests; `main` connects them to the camera."""
