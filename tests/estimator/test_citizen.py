from sklearn.utils.estimator_checks import parametrize_with_checks

from probdicom import DiCoMRegressor


@parametrize_with_checks([DiCoMRegressor(effort=0.02, device="cpu", verbose=False)])
def test_scikit_learns_checks(estimator, check, hasty):
    check(estimator)
