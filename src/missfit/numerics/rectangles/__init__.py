"""The probability that a normal vector lies in a rectangle, and its derivatives.

Limits have shape (d, n) and may be infinite. The n rectangles share one covariance.
"""
