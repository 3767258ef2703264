import unittest

from median import median


class Tests(unittest.TestCase):
    def test_in_order(self):
        self.assertEqual(median([1, 2, 3]), 2)

    def test_out_of_order(self):
        self.assertEqual(median([9, 1, 5]), 5)

    def test_an_even_count(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
