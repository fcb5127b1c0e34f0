"""`kunbatch screen`. `command` is the entry point, and each other module does one of its steps."""
