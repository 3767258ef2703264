import unittest

from solution import clamp


class Tests(unittest.TestCase):
    def test_inside(self):
        self.assertEqual(clamp(5, 0, 9), 5)

    def test_above(self):
        self.assertEqual(clamp(12, 0, 9), 9)
