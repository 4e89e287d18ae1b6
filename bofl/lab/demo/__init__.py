"""`bofl demo`: the example app under a real Flower deployment, on two emulated boards."""
