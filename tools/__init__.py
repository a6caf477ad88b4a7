"""Commands for developers. The Makefile names them."""
