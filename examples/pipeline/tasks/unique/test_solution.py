import unittest

from solution import unique


class Tests(unittest.TestCase):
    def test_repeats(self):
        self.assertEqual(unique([1, 1, 2]), [1, 2])
