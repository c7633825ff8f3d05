"""The command line as a script, for `python -m kaname_jobs` and for spark-submit."""

from kaname_jobs.cli import main

if __name__ == "__main__":
    main()
