"""The `probdicom` command."""
