"""Step 4: from prepared rows to rows of output, in parts that a stopped job resumes from."""
