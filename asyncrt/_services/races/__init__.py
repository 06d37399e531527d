"""Finds races between queues, on a device that is opened with `sanitize=True`."""
