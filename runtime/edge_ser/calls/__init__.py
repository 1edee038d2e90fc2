"""The work of ser-score: from call recordings to ranked calls.

Imports run one way: records, config and summary, then channels/, inputs/, journal/,
batch/, output/ and job.
"""
