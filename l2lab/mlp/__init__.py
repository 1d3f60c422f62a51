"""The hand-written MLP, sixteen networks at a time: one per SIMD lane.

Read `backprop` first: it is the textbook algorithm for one network, with the output layer's loss in `losses`.
`optimizers` and `lbfgs` follow its gradient to a minimum, and `sampling` to draws from the posterior. The entry
points are `training.train` and `sampling.sample_posterior`, and `ensemble` predicts.
"""
