"""The kinds of work. Each declares what it uses, how it fails and whether it may run again."""
