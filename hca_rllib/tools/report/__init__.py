"""`hca report`: run folders in, one page out."""
