"""Control of the running camera: the socket, and the settings that outlive it."""
