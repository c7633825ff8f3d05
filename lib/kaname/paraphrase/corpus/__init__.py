"""From files as people have them to clean, tokenised sentence pairs."""
