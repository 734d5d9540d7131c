"""A cover tree (Beygelzimer, Kakade and Langford, 2006), built a generation at a time.

``build`` states the invariants; ``index`` searches by the triangle inequality alone.
"""
