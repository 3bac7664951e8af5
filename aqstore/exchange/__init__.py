"""Stores and probes in the forms that other tools take, and stores from theirs."""
