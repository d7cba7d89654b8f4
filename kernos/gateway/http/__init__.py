"""The HTTP service. It carries requests to the Kernel and says who is asking; it decides nothing."""
