"""Learning that does not depend on units. The policy stays a stock one: scales only shape its gradient steps."""
