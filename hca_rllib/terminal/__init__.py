"""What a command shows while it trains."""
