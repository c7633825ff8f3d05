"""From links to counted phrase pairs, and from those to paraphrases."""
