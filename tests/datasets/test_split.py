import numpy as np
import pytest
from numpy.testing import assert_array_equal

from probdicom.datasets import split

ROWS = np.arange(1500.0)
X = np.column_stack([ROWS, -ROWS])


def test_rows_follow_the_seeded_permutation():
    order = np.random.default_rng(20).permutation(1500)
    X_train, y_train, X_test, y_test = split(X, ROWS, labels=300, seed=20)
    assert_array_equal(np.vstack([X_test, X_train]), X[order])
    assert_array_equal(y_test, order[:1000])
    assert_array_equal(y_train, [*order[1000:1300], *[np.nan] * 200])
    assert_array_equal(ROWS, np.arange(1500))  # the caller's labels are not hidden


def test_integer_vector_labels():
    y_train = split(X, X.astype(int), labels=5, seed=0, test_rows=10).y_train
    assert np.isnan(y_train).sum(0).tolist() == [1485, 1485]


def test_no_unlabelled_rows():
    assert np.isfinite(split(X, ROWS, labels=500, seed=0).y_train).all()


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (ROWS, {"labels": 501}, "1500 rows are too few for 1000 test rows and 501 labels"),
        (ROWS, {"labels": 0}, "labels must be a positive integer"),
        (ROWS, {"labels": 0.1}, "labels must be a positive integer"),
        (ROWS, {"labels": 5, "test_rows": -1}, "test_rows must be a positive integer"),
        (ROWS[1:], {"labels": 5}, "same number of rows"),
        (np.r_[np.nan, ROWS[1:]], {"labels": 5}, "NaN"),
    ],
)
def test_bad_arguments(y, options, message):
    with pytest.raises(ValueError, match=message):
        split(X, y, seed=0, **options)
