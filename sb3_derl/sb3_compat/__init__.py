"""All that only makes a model look like a stock one."""
