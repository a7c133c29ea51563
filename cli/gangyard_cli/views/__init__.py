"""Turns the API's messages into text and data."""
