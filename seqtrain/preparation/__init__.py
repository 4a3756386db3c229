"""The work behind the scripts in tools/."""
