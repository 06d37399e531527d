"""Users' functions in an engine: how they travel there and back, and the threads that run them."""
