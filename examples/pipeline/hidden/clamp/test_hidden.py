import unittest

from solution import clamp


class Tests(unittest.TestCase):
    def test_below(self):
        self.assertEqual(clamp(-3, 0, 9), 0)

    def test_above(self):
        self.assertEqual(clamp(50, 1, 7), 7)

    def test_swapped_bounds(self):
        self.assertEqual(clamp(5, 9, 0), 5)
