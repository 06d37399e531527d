"""What operations work with: an engine, memory, loaded code and signals."""
