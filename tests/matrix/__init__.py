"""Each operator's rule and each kind of answer, through each entry point.

test_rules.py and test_answers.py hold the two tables. To add an entry point, subclass `Entry` in
entries/ and list it in entries/__init__.py: every row is then put to it.
"""
