"""Files by path or URL: reading, atomic writes, locks and retries."""
