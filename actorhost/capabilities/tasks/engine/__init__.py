"""Carries out the rules for all the runs of one object, and keeps their jobs in line with them."""
