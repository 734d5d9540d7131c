"""Step 5: from rows of output to a file or a folder that appears whole."""
