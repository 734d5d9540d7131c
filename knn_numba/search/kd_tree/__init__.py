"""A KD-tree that is built by binary splits, and searched sixteen children at a time.

``build``     halves the rows until leaves remain, then gathers every four levels into one.
``walk``      searches the tree, measuring a whole leaf or all of a node's boxes in one SIMD pass.
``index``     maps metrics onto the tree, and sorts the queries by the leaf that each falls in.
``estimate``  predicts in NumPy how much of the tree a query would visit.
"""
