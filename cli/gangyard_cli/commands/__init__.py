"""The commands' flags and help. Each imports what it needs when it runs, to keep start-up quick."""
