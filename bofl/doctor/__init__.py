"""`bofl doctor`: what is wrong with a board, and how to mend it."""
