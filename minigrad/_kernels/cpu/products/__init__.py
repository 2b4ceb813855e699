"""Matrix products, linear layers and convolution."""
