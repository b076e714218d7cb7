"""The penalty of each group of weights, as the precision of their Gaussian prior.

Group 0 is the dense weights with their indicators, and each field has one more. The evidence gives a first guess,
and rows that it has not seen have the last word.
"""
