"""Resumable scoring of many calls, in local processes or on a Dask cluster."""
