import unittest

from weather import report


class Tests(unittest.TestCase):
    def test_freezing(self):
        self.assertEqual(report(32), "0 C")

    def test_a_warm_day(self):
        self.assertEqual(report(77), "25 C")
