import unittest

from basket import total


class Tests(unittest.TestCase):
    def test_an_empty_basket(self):
        self.assertEqual(total([]), 0)

    def test_two_items(self):
        self.assertEqual(total([400, 600]), 1200)
