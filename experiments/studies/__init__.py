"""What the scripts share, and a folder of helpers for each. Nothing here is run by itself."""
