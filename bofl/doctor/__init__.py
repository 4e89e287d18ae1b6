"""`bofl doctor` and `bofl proof`: what is wrong with a device and how to mend it, and what pacing saves on it.

They run in the installed agent's environment, so they use only the extra `agent`.
"""
