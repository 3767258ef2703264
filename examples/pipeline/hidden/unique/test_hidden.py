import unittest

from solution import unique


class Tests(unittest.TestCase):
    def test_order(self):
        self.assertEqual(unique([3, 1, 3, 2, 1]), [3, 1, 2])

    def test_empty(self):
        self.assertEqual(unique([]), [])

    def test_text(self):
        self.assertEqual(unique(["b", "a", "b"]), ["b", "a"])
