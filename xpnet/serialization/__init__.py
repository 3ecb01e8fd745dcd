"""Writing models to files and reading them back. docs/format.md specifies the files."""
