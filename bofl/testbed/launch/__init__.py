"""`bofl launch`: from one file to running jobs."""
