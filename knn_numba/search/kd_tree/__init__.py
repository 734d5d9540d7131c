"""A KD-tree that is built by binary splits, and searched sixteen children at a time.

``nodes``     gathers every four levels into one, for one tree or for a forest of them.
``build``     halves the rows until leaves remain, and draws their boxes.
``keys``      gives the boxes the least and greatest of a filter's keys.
``walk``      searches the tree, measuring a whole leaf or all of a node's boxes in one SIMD pass.
``index``     maps metrics onto the tree, and sorts the queries by the leaf that each falls in.
``estimate``  predicts in NumPy how much of the tree a query would visit.
"""
