"""From a URL, folder or archive and some patches to one git commit."""
