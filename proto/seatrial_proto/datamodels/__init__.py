"""Generated from proto/datamodels by `make proto`."""
