# bofl launch examples/flower-digits/job.yaml
app: .
config:
  num-server-rounds: 6
boards:
  - emulate: agx-orin
  - emulate: xavier-nx
  # - ssh: me@orin-1
  #   python: ~/venv/bin/python
sweep:
  policy: [adaptive, max]
