"""One attempt from its launch to its end, whose fault that end was, and what follows."""
