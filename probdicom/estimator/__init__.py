"""The scikit-learn estimator, and the steps of its `fit`."""
