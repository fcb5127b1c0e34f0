input: bars/
output: {path: adv/, start: 2024-01-25, restate: never}
syntax: alpha101
factors:
  surge: volume / adv3
  mean: sum(close, 3) / 3
