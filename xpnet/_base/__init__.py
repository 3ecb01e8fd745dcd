"""What every package uses, and none of which knows about arrays or networks."""
