"""Which server a command talks to, the way there, and what it logs in with."""
