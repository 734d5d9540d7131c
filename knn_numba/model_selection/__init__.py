"""Choosing k, and holding rows out to judge the choice.

`splits` divides the rows into folds, and `grid` lists the candidate parameters. `sweep` searches
once for each fold and metric, and scores every candidate's predictions by one of the `scores`.
`search` is the estimator around them. `separation` keeps a row from being predicted from its own
group or from later rows, and `weighting` learns how much each column counts in a distance.
"""

from knn_numba.model_selection.search import NeighborsSearchCV
from knn_numba.model_selection.splits import train_test_split
from knn_numba.model_selection.weighting.transformer import FeatureWeighter

__all__ = ["FeatureWeighter", "NeighborsSearchCV", "train_test_split"]
