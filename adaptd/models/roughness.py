"""Notices a model that is too rough to have slopes, such as one whose contacts open and close within the noise.

Rows from its slopes would agree with each other on wrong values, so the learner could not tell, and none are sent.
"""

import numpy as np

from adaptd.client.tracking.model import Finding

_WRONG = 0.5**2  # a single step's squared linearisation error, in variances of the outputs' errors
_MEMORY = 32  # samples
_ROUGH, _SMOOTH_AGAIN = 1 / 4, 1 / 16  # shares of such steps. Dry friction and end stops cause them only now and then


class Roughness:
    def __init__(self) -> None:
        self.findings, self._share, self._samples = list[Finding](), 0.0, 0

    def add(self, squares: np.ndarray) -> None:
        """Takes the squared linearisation errors of the next steps, (samples, outputs), in variances."""
        for is_wrong in squares.max(axis=1) > _WRONG:
            self._samples = min(self._samples + 1, _MEMORY)
            self._share += (float(is_wrong) - self._share) / self._samples
        if self._share <= (_SMOOTH_AGAIN if self.findings else _ROUGH):
            self.findings = []
            return
        message = (
            f"the model's slopes fail within the noise in {self._share:.0%} of the samples, as when contacts chatter, "
            "so nothing is learned from them; make the model smoother"
        )
        self.findings = [Finding("rough", message, self._share)]
