"""`fournos ui`: a server on loopback that shows the hub to one user's browser, with that user's credentials."""
