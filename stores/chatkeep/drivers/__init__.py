"""One driver for each backend. Each is imported only when its URL is opened."""
