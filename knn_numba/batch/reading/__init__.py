"""Step 1: from files and frames to chunks of cells."""
