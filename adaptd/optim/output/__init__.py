"""What clients read: values that follow the estimate or a trial within `max_rate`, and whether to trust them."""
