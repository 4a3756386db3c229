"""What one request may ask for, and how many the server takes on."""

from seqtrain.data.formats.workbook_size import Limits

MIB = 1 << 20

BODY_BYTES = MIB
UPLOAD_BYTES = 25 * MIB
BODY_SECONDS = 60  # to send it
TEXTS = 256  # in one request
TEXT_CHARACTERS = 10_000
REQUEST_CHARACTERS = 100_000  # in all its texts or messages
DOCUMENT_BYTES = 2 * MIB
WORKBOOK = Limits(unpacked_bytes=20 * MIB, cells=1_000_000, characters=2_000_000)
ALTERNATIVES = 8
OUTPUT_TOKENS = 4096
STOP_TEXTS = 4
# Requests that are accepted and not yet answered. One with a large body counts once for each MiB.
QUEUE = 128
DOWNLOAD_BYTES = 200 * MIB  # of translated files that wait to be fetched
DOWNLOAD_SECONDS = 300
