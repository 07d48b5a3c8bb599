"""Describe satellite products, STAC items and stacks as lists of bands. No pixel is read here."""
