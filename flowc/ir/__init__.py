"""The frozen form of a flow, which runners and generators read, and the checks that it passes."""
