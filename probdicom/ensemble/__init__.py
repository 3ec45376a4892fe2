"""The default method: unlike views, fitted fold by fold and joined by the consensus model."""
