"""CART on flat arrays: ``grow`` makes `Trees`, asking ``split`` at each node; ``trees`` walks them.

Growing sees only each value's rank within its column. Ranks are found once for a whole forest,
order the rows exactly as float64 does, and are small integers, which sort in linear time.

Every task is posed as sums in *slots*: one for each class of each output, or one for each numeric
output. A row adds its weight to its class's slot, or its weighted target to its output's. Gini is
then squared error, a leaf is its sums over its weight, and one compiled kernel serves every tree.
"""
