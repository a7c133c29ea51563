"""Where Gangyard would have decided otherwise than the peer that the core mirrors."""
