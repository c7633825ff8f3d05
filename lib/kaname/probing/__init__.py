"""What language models know of Japanese counters, and of any minimal pairs."""
