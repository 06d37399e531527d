"""What looks after an open device, by submitting work and by asking its engine."""
