# What does pacing save? Two cases with three seeds each: bofl launch examples/flower-digits/compare.yaml
app: .
config:
  num-server-rounds: 6
boards:
  - emulate: agx-orin
  - emulate: xavier-nx
sweep:
  policy: [adaptive, max]
repeats: 3
baseline: {policy: max}
