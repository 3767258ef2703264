import unittest

from solution import runs


class Tests(unittest.TestCase):
    def test_a_run_of_one(self):
        self.assertEqual(runs("abbc"), "a2bc")

    def test_empty(self):
        self.assertEqual(runs(""), "")

    def test_a_character_that_returns(self):
        self.assertEqual(runs("aabaa"), "2ab2a")
