"""The rows of the benchmark, and how they are measured. Each family is one module."""

from suite import scan

FAMILIES = {"scan": scan.ROWS}
