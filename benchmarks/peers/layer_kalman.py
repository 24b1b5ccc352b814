"""A Kalman filter for a layer's weights, with one covariance for all outputs."""

import numpy as np


class LayerKalman:
    def __init__(self, weights, prior_variance, process_noise, noise_variance):
        self.weights, self.covariance = np.array(weights, float), prior_variance * np.eye(np.shape(weights)[1])
        self.process_noise, self.noise_variance = process_noise, noise_variance

    def observe(self, features, targets):
        self.covariance.flat[:: features.size + 1] += self.process_noise
        spread = self.covariance @ features
        gain = spread / (self.noise_variance + features @ spread)
        self.weights += np.outer(targets - self.weights @ features, gain)
        self.covariance -= np.outer(gain, spread)
