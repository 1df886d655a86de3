"""The methods that need no network. Only work on files imports them."""
