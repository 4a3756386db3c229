"""`python -m seqtrain`"""

import sys

from seqtrain.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
