"""Filters integrate the hidden state out. They read tables, and know no model."""
