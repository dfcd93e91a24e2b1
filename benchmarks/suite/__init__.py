"""The rows of the benchmark, and how they are measured. Each family is one module."""

from suite import butterfly, scan

FAMILIES = {"scan": scan.ROWS, "butterfly": butterfly.ROWS}
