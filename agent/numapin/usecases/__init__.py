"""What commands, hooks and the daemon all call."""
