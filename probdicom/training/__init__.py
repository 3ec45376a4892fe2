"""One trainer for every objective, with independent runs as a tensor axis."""
