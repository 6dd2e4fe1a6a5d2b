"""What every target's generator shares: the flow as source, and the way back to the original."""
