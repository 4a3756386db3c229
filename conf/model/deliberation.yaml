# For grounded dialogue: an incremental encoder, and a decoder with two passes.
kind: deliberation
