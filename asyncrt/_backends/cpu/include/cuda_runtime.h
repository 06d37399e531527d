// The runtime's functions are for the host, and every source already has its types and version.
