# bofl launch examples/flower-digits/mixed.yaml
# A Jetson, a Raspberry Pi and two PCs in one job. They are emulated, so it needs no hardware.
app: .
config:
  num-server-rounds: 6
boards:
  - emulate: orin-nano
  - emulate: pi5
  - emulate: pc
  - emulate: pc-gpu
