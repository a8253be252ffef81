"""Scripted endpoints and terminals for the tests."""
