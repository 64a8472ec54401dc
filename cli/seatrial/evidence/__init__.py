"""What is made from finished reports: comparisons, baselines and bundles. All of it is pure."""
