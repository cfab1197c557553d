"""`torch.compile(backend="evt")`: a pass of Inductor's that fuses products with their tails.

Each module uses only those before it: `recipe`, `launch`, `nodes`, `terms`, `pointwise`,
`products`, `tails`, `worth`, `rewrite`, `convolutions`, `entry`.
`import evt` imports none of them.
"""
