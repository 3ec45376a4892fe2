"""How far to trust a fitted model: its measures, a verdict in words, and a page."""
