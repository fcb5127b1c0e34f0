description: AlphaGen's expressions.
let:
  Constant(x): x
