"""What every layer uses: errors, wording, options and digests."""
