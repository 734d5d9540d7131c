"""Step 3: from values to the rows and the keys that an estimator searches."""
