"""The factored engine: a product of regressions, integrated over each row's gaps.

`plan` prunes and decides what to do with each gap; `nodes` enumerates and lays
quadrature; `normal` conditions; `collapse` reduces the rest to linear predictors;
`block` and `posterior` evaluate a block of rows; `likelihood` adds the blocks.
"""
