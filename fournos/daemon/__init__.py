"""`fournos run`: the process that holds both loops."""
