import unittest

from solution import ordinal


class Tests(unittest.TestCase):
    def test_twenty_second(self):
        self.assertEqual(ordinal(22), "22nd")

    def test_thirteenth(self):
        self.assertEqual(ordinal(13), "13th")

    def test_hundred_and_eleventh(self):
        self.assertEqual(ordinal(111), "111th")

    def test_hundred_and_third(self):
        self.assertEqual(ordinal(103), "103rd")
