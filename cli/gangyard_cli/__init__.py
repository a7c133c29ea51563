"""The `gangyard` command. Its flags and JSON output are public; its modules are not."""
