"""The inputs that each op is timed on.

A name is the op's path from `minigrad`, with `F.` for `nn.functional.`, and any variant after a colon.
`compare` matches results by their inputs, so a case that changes loses its history.
"""
