"""`bofl experiment`: energy against deadline for several policies."""
