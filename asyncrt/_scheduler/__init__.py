"""What orders work and gives it its outcome. It knows no event loop, back end or kind of work."""
