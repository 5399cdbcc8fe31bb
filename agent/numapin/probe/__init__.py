"""The probe process. It may run under another Python, the one that has bcc."""
