"""The hub as a user sees it, with their own credentials. The commands, the page and `fournos.client` share it."""
