#!/usr/bin/env python
"""The same as `lowshot mine`."""

import sys

from lowshot_d2.cli import main

if __name__ == "__main__":
    main(["mine", *sys.argv[1:]])
