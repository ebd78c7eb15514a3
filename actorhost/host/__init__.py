"""Wakes objects, runs their events, and makes their writes durable."""
