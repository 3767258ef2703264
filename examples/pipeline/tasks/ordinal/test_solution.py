import unittest

from solution import ordinal


class Tests(unittest.TestCase):
    def test_first(self):
        self.assertEqual(ordinal(1), "1st")

    def test_fourth(self):
        self.assertEqual(ordinal(4), "4th")
