"""Recursive least squares, in square-root information form and inside bounds."""
