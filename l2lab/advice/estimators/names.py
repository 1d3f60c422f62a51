"""The names of the candidate models, as the scores and the report show them."""

BASE_RATE = "base rate"
LINEAR = "logistic regression"
RIDGE = "ridge regression"
POSTERIOR = "posterior average"
L2_NETWORK = "L2 network"
BOOSTING = "gradient boosting"
