"""Linear models, trees and forests: scores for a kNN score to stand beside.

Names and defaults are scikit-learn's. The models save and load as the neighbours estimators do.
"""

from knn_numba.baselines.forest import RandomForestClassifier, RandomForestRegressor
from knn_numba.baselines.linear import LinearRegression
from knn_numba.baselines.logistic import LogisticRegression
from knn_numba.baselines.tree import DecisionTreeClassifier, DecisionTreeRegressor

__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "LinearRegression",
    "LogisticRegression",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
