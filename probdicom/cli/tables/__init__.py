"""Users' files: finding the table in one, reading its columns, and writing it back with columns added."""
