"""The Spark and Ray jobs, and the command line."""
