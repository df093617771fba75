"""Taking a built release live: preflight, the window, and seeing that the release works."""
