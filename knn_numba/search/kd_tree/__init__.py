"""A KD-tree that is built in twos and searched in sixteens.

``build``   halves the rows until leaves remain, then gathers every four levels into one.
``walk``    searches it, measuring a whole leaf, or all the boxes of a node, in one SIMD pass.
``index``   maps metrics onto it and sends queries down in the order of their home leaves.
"""
