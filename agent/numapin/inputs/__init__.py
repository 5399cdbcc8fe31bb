"""Our own files: requests, the config, and what a host exports."""
