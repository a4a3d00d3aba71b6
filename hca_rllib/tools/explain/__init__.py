"""`hca explain`: which actions got the credit for which rewards."""
