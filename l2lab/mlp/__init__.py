"""The hand-written MLP, sixteen networks at a time: one per SIMD lane.

Read `backprop` first: it is the textbook algorithm for one network, with the output layer's loss in `losses`.
`optimizers` follows its gradient to a minimum, and `sampling.hmc` to draws from the posterior. `training` and `sampling`
are the entry points, and `ensemble` predicts.
"""
