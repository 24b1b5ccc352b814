import numpy as np
import pytest

from adaptd.tuning.search.surrogate import Hyperparameters, Surrogate


def fitted(points, costs):
    hyper = Hyperparameters()
    return [Surrogate(points, costs, None, hyper) for _ in range(8)][-1]


def test_its_derivatives_and_deviations_agree_with_its_predictions():
    points = np.random.default_rng(0).normal(size=(14, 3))
    model = fitted(points[1:], np.sum(points[1:] ** 2 + np.sin(3 * points[1:]), axis=1))
    gradient, covariance, hessian = model.derivatives(points[0])
    around = points[0] + 1e-3 * np.vstack([np.eye(3), -np.eye(3)])
    difference = np.hstack([np.eye(3), -np.eye(3)]) / 2e-3
    means, covariances = model.mean_and_covariance(around)
    assert gradient == pytest.approx(difference @ means, rel=1e-3)
    assert covariance == pytest.approx(difference @ covariances @ difference.T, rel=1e-2)
    assert hessian == pytest.approx(difference @ [model.derivatives(point)[0] for point in around], rel=1e-3)
    assert np.allclose(model.mean_and_deviation(around), [means, np.sqrt(covariances.diagonal())])


def test_it_nears_a_round_bowls_minimum_from_far_fewer_points_than_a_quadratic_has_terms():
    points = np.random.default_rng(0).normal(size=(40, 20)) * np.linspace(0.2, 1, 40)[:, None]
    gradient, _, hessian = fitted(points, np.sum((points - 0.5) ** 2, axis=1)).derivatives(np.zeros(20))
    assert np.sum((-np.linalg.solve(hessian, gradient) - 0.5) ** 2) < 0.35  # the cost at the origin is 5
