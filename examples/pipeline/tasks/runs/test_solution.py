import unittest

from solution import runs


class Tests(unittest.TestCase):
    def test_two_runs(self):
        self.assertEqual(runs("aaabb"), "3a2b")
