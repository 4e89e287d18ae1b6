"""`bofl export`: a job as CSV files."""
