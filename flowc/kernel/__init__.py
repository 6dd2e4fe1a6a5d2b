"""The rules of a run, written once for every target. There is no engine in here.

A `Run` holds what is run-wide. Its `frame` is the flow's state and position, and takes the
supersteps. A sub-flow is another frame, and each node's attempt gets a `Context`.
"""
