"""Python imports this as it starts, in each process under ci/emulate."""

import emulator

emulator.install()
emulator.computer.switched_on = True
